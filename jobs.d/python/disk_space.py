"""The code of the example job in ../disk-space.toml."""

import shutil


def report(run):
    """What this prints goes to the job's log, and what it returns to the history."""
    usage = shutil.disk_usage(run.data["path"])
    percent = round(100 * usage.used / usage.total)
    print(f"{run.data['path']} is {percent}% full")
    return {"percent": percent}
