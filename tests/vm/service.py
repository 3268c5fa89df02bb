"""What the tests of the service do over and over."""

from datetime import datetime

# Appends the run's slot to a file of the job's name: what really started, by the job's own word.
NOTE_SLOT = 'echo "$SCHEDD_SLOT" >>/srv/"$SCHEDD_JOB"'


def start(vm):
    vm.run("[ -e /etc/systemd/system/schedd.service ] || schedd install")
    vm.run("systemctl enable --no-reload schedd; systemctl start schedd")


def show(vm, name):
    return vm.output(f"systemctl show schedd --value --property {name}")


def seconds(iso):
    return datetime.fromisoformat(iso).timestamp()


def slots(vm, job):
    """The slots that a NOTE_SLOT job has started."""
    return [seconds(line) for line in vm.output(f"cat /srv/{job} || true").split()]


def more_slots(vm, job, count=2):
    """Wait until a NOTE_SLOT job has started so many times more."""
    wanted = len(slots(vm, job)) + count
    vm.until(f"[ $(wc -l </srv/{job}) -ge {wanted} ]")
    return slots(vm, job)


def history(vm, job):
    """Oldest first."""
    return vm.json(f"schedd history {job} -n 1000 --json")[::-1]


def finished(vm, job):
    """Wait for the job's only run to end, and return it."""

    def ended():
        return [run for run in history(vm, job) if run["state"] not in ("waiting", "running")]

    [run] = vm.until(ended, f"{job} to end")
    return run
