"""What the tests of flows share. They judge by what the simulated processes were given."""

from datetime import UTC, datetime

from tests.simulation.runner import Behaviour

HOUR, DAY = 3600, 86400


class Work:
    """A value for `World.behave`. Unless told otherwise, an attempt returns its job and its run."""

    def __init__(self):
        self.seconds, self.results, self._failures = {}, {}, {}

    def fail(self, job, times=1, only=lambda process: True):
        self._failures[job] = [times, only]

    def __call__(self, process):
        seconds = self.seconds.get(process.job, 1)
        left, only = failure = self._failures.get(process.job, (0, None))
        if left and only(process):
            failure[0] -= 1
            return Behaviour(seconds, "failed", "it broke")
        result = self.results.get(process.job, f"{process.job} {process.run}")
        return Behaviour(seconds, result=result(process) if callable(result) else result)


def starts(host, job):
    return [process for process in host.starts if process.job == job]


def order(host):
    return [process.job.rpartition(":")[2] for process in host.starts]


def states(host, job):
    return [run["state"] for run in host.runs(job)]


def day_and_time(slot):
    return datetime.fromtimestamp(slot, UTC).strftime("%d %H:%M")


def ok(host, *words):
    result = host.command(*words)
    assert result.exit_code == 0, result.output
    return result.output


def refusal(host, *words):
    result = host.command(*words)
    assert result.exit_code != 0, result.output
    return " ".join(result.output.split())
