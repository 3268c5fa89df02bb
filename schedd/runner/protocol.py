"""What a daemon and a runner say to each other: one JSON array, [kind, payload], a line.

A runner outlives an upgrade, so a new daemon still reads the reports of earlier versions and
sends them `stop`, `stored` and `deadline`. Only a runner that it started gets `launch`.
In version 1, an AttemptResult ends at `tail`, and a Start at `pid_start`.

Orders, from the daemon:

    launch    Launch
    disarm    [run, ...]            never start these; one that has started is left alone
    stop      [[run, ...], reason]  disarm, or TERM and then KILL; the outcome is "stopped"
    stored    [run, ...]            their results are committed: forget them
    deadline  [[run, ...], at, reason]  be dead by then (CLOCK_BOOTTIME), unless this is sent again
    retire    job or null           end its warm workers, or every job's, once they are idle

Reports, from the runner:

    snapshot  Snapshot              first on each connection, with nothing armed any longer
    started   [Start, ...]          sent 20 ms late, and left out if the attempt has ended by then.
                                    A warm worker's attempt may still end as "unstarted"
                                    With `only_if`, the condition's comes before the job's own
    ended     [AttemptResult, ...]  exactly one for each attempt that was launched
    progress  [[run, value], ...]   the value as JSON text; a few a second at most
    fault     text or null          logs cannot be written, or can again
"""

from typing import Literal, NamedTuple, NotRequired, TypedDict

VERSION = 2

Credentials = tuple[int, int, list[int]]  # uid, gid, groups


class OnlyIf(TypedDict):
    command: str | list[str]
    shell: list[str]
    search_path: str
    quiet: NotRequired[bool]  # one of many tries: keep it out of the log


class Sandbox(TypedDict):
    writable: list[str]
    readable: list[str]  # shown even if they lie in a place that the sandbox hides
    network: bool
    closed: list[str]  # schedd's own folders, which are never shown
    control: list[str]  # of what lies in those, the socket: `writable` may name it
    config: str  # this folder and the next are never writable
    jobs: str
    inodes: list[str]  # only for a worker's digest, so that it keeps no mount of a replaced path


class Spec(TypedDict):
    """How to start a job's process. Paths are absolute, and names are resolved to numbers."""

    job: str
    lock: NotRequired[str]  # only kept in the journal, for `run-once` to see
    # Exactly one of these three.
    script: NotRequired[str]  # run as `*shell -c script`
    argv: NotRequired[list[str]]  # argv[0] is looked up in the job's PATH
    entrypoint: NotRequired[str]
    tasks: NotRequired[list[str]]  # modules; `entrypoint` is then only a name for the process
    is_loadable: NotRequired[bool]  # each list's program was seen to be ELF, or to have a #! line
    shell: NotRequired[list[str]]
    python: NotRequired[str]
    args: NotRequired[list[str]]
    django: NotRequired[bool]  # set it up before the import, from DJANGO_SETTINGS_MODULE
    warm: NotRequired[str]  # a digest of the spec: a worker serves only launches with its own
    forks: NotRequired[str]  # in place of `warm`, the digest for a template to fork runs from
    per_worker: NotRequired[int]  # a warm worker then begins all of a launch's attempts at once
    worker_max_runs: NotRequired[int]
    worker_idle: NotRequired[float]
    worker_max_failures: NotRequired[int]  # so many in a row replace a warm worker
    stdin: NotRequired[str]
    only_if: NotRequired[OnlyIf]  # a launch with this has one attempt
    success_codes: NotRequired[list[int]]  # in place of [0]
    results: NotRequired[str]  # the user's folder for the files that SCHEDD_RESULT names
    env: dict[str, str]  # all of it, but for the variables that differ from run to run
    masks: NotRequired[list[str]]  # hidden in output, results and reasons; never put on disk
    workdir: str
    credentials: NotRequired[Credentials]
    umask: int
    nice: NotRequired[int]
    io_priority: NotRequired[str]  # "idle", or "CLASS:LEVEL"
    open_files_max: NotRequired[int]
    sandbox: NotRequired[Sandbox]
    timeout: NotRequired[float]
    kill_after: float
    memory_max: NotRequired[int]  # bytes
    cpu_max: NotRequired[float]  # CPUs
    tasks_max: NotRequired[int]
    # Path -> `files.signature` of each file that the spec was read from. If one differs when the
    # attempt is due, the spec is stale and the outcome is "unstarted".
    file_signatures: NotRequired[dict[str, str]]
    log: str
    log_max_size: int
    log_keep: int
    log_to: NotRequired[list[str]]  # in place of ["file"]
    tail: NotRequired[int]  # how many of the last bytes of output the result carries
    # The runner's own, in the spec that it makes for a condition.
    then: NotRequired["Spec"]
    quiet: NotRequired[bool]


class FlowPaths(NamedTuple):
    """The runner gets it as a plain list."""

    id: str
    folder: str  # for scratch files
    inputs: str  # a JSON file


class Attempt(NamedTuple):
    run: int
    number: int
    slot: str  # ISO 8601, or empty
    data: str | None  # JSON text
    previous_slot: str = ""
    flow: FlowPaths | None = None
    timeout: float | None = None  # its own, in place of the spec's


class Launch(TypedDict):
    """One attempt; or, for a warm worker, a batch that it serves in order.

    A batch has BATCH_SECONDS to begin its attempts. The rest come back "unstarted" at that time,
    as they do when the worker dies, so that a slow run keeps no others waiting behind it.
    """

    at: float | None  # wall time at which to open the gate; None is now
    spec: Spec
    attempts: list[Attempt]


BATCH_SECONDS = 0.1


class Start(NamedTuple):
    run: int
    at: float
    pid: int
    pid_start: int  # field 22 of /proc/PID/stat, which tells this process from a later one
    is_condition: bool = False  # the process is the job's `only_if`, and the job has yet to start


# "unstarted" is a proof that none of the job's own code ran. A failure to start is "failed".
# "unmet" is that proof too: `only_if` said no. After "bad_result" the job's work is done, but what
# it handed back cannot be used. After "snoozed", `result` is the seconds that the run asks to wait.
# "interrupted" is an attempt that had begun when its worker was lost, perhaps by another's fault.
Outcome = Literal[
    "succeeded",
    "failed",
    "timed_out",
    "stopped",
    "unstarted",
    "unmet",
    "bad_result",
    "snoozed",
    "interrupted",
]


class AttemptResult(NamedTuple):
    run: int
    outcome: Outcome
    started: float | None
    finished: float
    exit_code: int | None = None  # 128 + n after signal n
    cpu: float | None = None  # seconds
    memory: int | None = None  # peak, in bytes
    result: str | None = None  # JSON text
    reason: str | None = None  # one line: "exit status 3", "killed: out of memory (limit 50MB)"
    tail: str | None = None
    exception: str | None = None  # its class, after a Python failure: "ValueError", "pkg.mod.Error"
    last_line: str | None = None  # the last useful line of output, unless the attempt succeeded
    progress: str | None = None  # the last value reported, as JSON text


class Live(NamedTuple):
    start: Start
    job: str
    lock: str | None


class Snapshot(NamedTuple):
    """All that a runner has started and not been told is stored."""

    version: int
    live: list[Live]
    ended: list[AttemptResult]
    # Whether a run that is in neither list never started. False for a journal of an earlier boot,
    # which may have lost its last lines.
    complete: bool


def scope_name(runner_id: str) -> str:
    """The systemd unit that holds a runner and its jobs."""
    return f"schedd-runner-{runner_id}.scope"
