from datetime import UTC, datetime

STEPS = {"dump": {}, "load": {}, "report": {}}


def started(host):
    return [process.job for process in host.starts]


def slots(host, job):
    """Those of the job's attempts, in UTC, such as "01-03 02:00"."""
    times = (process.slot for process in host.starts if process.job == job)
    return [f"{datetime.fromtimestamp(slot, UTC):%m-%d %H:%M}" for slot in times]


def refusal(host, *arguments):
    """The error of a command, which must leave the history as it was."""
    before = host.runs()
    result = host.command(*arguments)
    assert result.exit_code in (1, 2), result.output
    assert host.runs() == before
    return result.stderr
