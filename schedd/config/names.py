"""The rules for a job's name."""

import re

LONGEST_NAME = 240  # bytes; leaves space for ".log.999" in a file name
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def name_problem(name: str) -> str | None:
    """What is wrong with a job's name. "/" may join parts that would each do as a name.

    So no name starts with "@", as the built-in jobs' do, and none has ".." as a part.
    """
    for part in name.split("/"):
        if not part or part != part.strip():
            return "a job's name cannot be empty, or start or end with a space"
        if part[0] in "@-.#":
            return f'a job\'s name cannot start with "{part[0]}"'
    if _CONTROLS.search(name):
        return "a job's name cannot hold a control character"
    try:
        if len(name.encode()) > LONGEST_NAME:
            return f"a job's name can be at most {LONGEST_NAME} bytes long"
    except UnicodeEncodeError:
        return "a job's name must be in UTF-8"
    return None


def names_for_tasks(job: str) -> tuple[str, str, str]:
    """The names that a task's `job` may give for this job to serve it, the most exact first.

    A step cannot be enqueued, and instances share their code, so a task may name their file.
    """
    head = job.partition(":")[0]
    return job, head, head.partition("@")[0]
