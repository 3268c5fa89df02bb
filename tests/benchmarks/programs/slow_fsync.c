/* For LD_PRELOAD: each sync takes 5 ms more, as on a slower disk. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file)
{
    usleep(5000);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file)
{
    usleep(5000);
    return syscall(SYS_fdatasync, file);
}
