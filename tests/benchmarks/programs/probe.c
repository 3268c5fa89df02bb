/* probe FILE NAME [SECONDS]: append "NAME TIME" to FILE, then last that long. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int file = open(argv[1], O_WRONLY | O_APPEND | O_CREAT, 0644);
    if (dprintf(file, "%s %lld.%09ld\n", argv[2], (long long)now.tv_sec, now.tv_nsec) < 0)
        return 1;
    if (argc > 3 && atoi(argv[3]))
        sleep(atoi(argv[3]));
    return 0;
}
