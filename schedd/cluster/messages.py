"""What a host can ask of Redis. The Lua files have a function for each, under its wire name.

Resources are named "job/NAME", "lock/NAME", "waiting/NAME" and "backfill/NAME", and `names.py` says
how runs are.
An outbox may hold the messages of an earlier release, so fields are added only at the end.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from schedd.model import ReasonCode

JOBS_AN_EXCHANGE = 2000
BYTES_A_MESSAGE = 2**20


class ClaimSlot(NamedTuple):
    """Move the job's cursor to the slot, and so own the slots that it passes."""

    job: str
    slot: int
    own_cursor: int
    first: int = 0  # the first slot after `own_cursor`
    only_looks: bool = False  # a drained host takes nothing, and asks who has
    keys: str = ""  # as in `CloseSchedule`, for several slots: the file may change before the reply


class CloseSchedule(NamedTuple):
    """Say that this host has dropped a schedule, and ask which of its slots no host has taken.

    The result is their span, if there may be any. Unless the job `is_removed`, and so may still be
    another host's to catch up, the cursor moves past them.
    """

    job: str
    keys: str  # the JSON of those that gave the slots
    own_cursor: int
    last: int  # the latest slot that was due; 0 if this host knows all to be accounted for
    until: int  # when the schedule was dropped
    is_removed: bool
    run_slot: int
    code: ReasonCode
    reason: str


class RestoreCursors(NamedTuple):
    """After Redis has lost writes, say how far this host knows each job's slots to be taken."""

    cursors: dict[str, int]
    peers: list[str]  # the hosts that it knew of
    was_in_touch: bool  # until the loss, so that no host can have joined unseen


class AskForRecords(NamedTuple):
    """Have the other hosts send their slots' records again, from this time on."""

    since: float


class DisownSlot(NamedTuple):
    job: str
    slot: int


class Acquire(NamedTuple):
    """Ask for a permit for one start, and for up to `want` runs from the queue to use it on."""

    job: str
    limits: list[list[Any]]  # [resource, capacity]; a capacity of 0 only counts the start
    rate: list[Any]  # [starts, seconds], or empty
    want: int
    start: dict[str, Any] | None = None  # for a run of a flow or a backfill: `Checkpoints.start_of`
    counts_each: bool = False  # of the runs against the limits, and not their one process


class CountStart(NamedTuple):
    """A job has begun after its `only_if`. Count that for `rate_limit`, in place of its permit."""

    job: str
    rate: list[Any]
    permitted: str  # the time under which Redis counted the permit; empty if it is not known


class Declare(NamedTuple):
    """Say how much of a resource this host holds."""

    resource: str
    held: int


class Keep(NamedTuple):
    """Let so many of this host's permits for the job outlast its lease."""

    job: str
    permits: int
    ends: float
    flows: Sequence[str] = ()  # which no other host may adopt meanwhile


class Vacate(NamedTuple):
    """Take back all of this host's declarations and kept permits."""


class FindExcess(NamedTuple):
    """Ask which limit a `run-once` exceeds, once it has been declared."""

    pid: int
    limits: list[list[Any]]


class QueueEntry(NamedTuple):
    name: str
    priority: int
    due: float
    body: str
    how: Literal["new", "back"]  # "back" is held by this host, or else too late


class KeyedEntry(NamedTuple):
    """A run that is new unless another has its key."""

    key_ref: str
    priority: int
    due: float
    body: str
    how: Literal["keyed"]
    own_ref: str  # for the case that a cancelled run had the key
    alias: str = ""  # if an earlier run had this, its key is taken in place of `key_ref`


class Put(NamedTuple):
    """Add runs to the shared queue.

    The result has the name of each that has ended already. For each with a key, and each that a
    full Redis refused, it has [the ref given, its ref or false, whether that run is this one].
    """

    job: str
    entries: Sequence[QueueEntry | KeyedEntry]
    key_lifetime: float


class OpenRecord(NamedTuple):
    name: str
    record: str
    recipient: str
    is_news: bool


class Report(NamedTuple):
    """Tell of the failed attempts of runs that this host is about to put back."""

    job: str
    runs: Sequence[OpenRecord]


class Hasten(NamedTuple):
    """Make a run in the shared queue due now."""

    job: str
    name: str


class Retry(NamedTuple):
    name: str
    previous_name: str
    record: str
    key_ref: str  # empty if it has no key
    entry: QueueEntry | tuple[()]  # empty unless it was enqueued


class Reopen(NamedTuple):
    """Ask to retry runs that have ended.

    The result has a verdict for each: "granted"; "elsewhere" or "ended" if another host was first;
    "later" while the run is still being stopped or Redis is full; or "key taken".
    """

    job: str
    retries: Sequence[Retry]


class FindEnded(NamedTuple):
    job: str
    names: list[str]


class ReadInbox(NamedTuple):
    """Take entries that other programs have added."""


class Admit(NamedTuple):
    """Turn an entry of the inbox into a run, or set it aside with its problem."""

    entry_id: str
    job: str
    entry: QueueEntry | KeyedEntry | tuple[()]
    key_lifetime: float
    problem: str


class Result(NamedTuple):
    name: str
    # Only its holder can finish a "queued" run, and anyone a "cancelled" one until it has ended.
    how: Literal["queued", "cancelled", ""]
    record: str  # as `records.encode` gives it; empty if nobody is to be told
    recipient: str  # the host that accepted the run
    is_news: bool  # whether to tell every host
    freed_key: str = ""
    flow: str = ""  # the result is void if another host has taken this flow


class Finish(NamedTuple):
    """Report runs that have ended. The result lists those refused, each as [name, body]."""

    job: str
    results: Sequence[Result]


class Reclaim(NamedTuple):
    """Take runs out of the shared queue, as `Finish` does with cancelled ones.

    The result names as `elsewhere` those that have ended, or that another host has.
    """

    job: str
    results: Sequence[Result]


class Leave(NamedTuple):
    """End this host's lease for good. The result has `cursors`: a job, its cursor, and so on."""

    jobs: list[str]


class Cancel(NamedTuple):
    job: str
    at: float | None = None  # by Redis's clock; later runs are spared


class Replace(NamedTuple):
    """Have the host that runs the job stop its oldest run."""

    job: str


class Pause(NamedTuple):
    job: str
    reason: str


class Resume(NamedTuple):
    job: str


class Audited(NamedTuple):
    """An entry of the audit record, for the other hosts."""

    entry: str  # JSON text


class ParentEnded(NamedTuple):
    """Left by 0.1.0: count a parent's result. The result is whether the child is now to run."""

    child: str
    parent: str
    succeeded: bool
    parents: list[str]


class ForgetParents(NamedTuple):
    """Left by 0.1.0."""

    child: str


class SaveFlow(NamedTuple):
    """Write a flow's copy. The result is "unknown" for changes to one that Redis lacks."""

    flow: str
    how: Literal["whole", "changes", "done"]  # one that is done needs no copy
    summary: dict[str, Any]
    parts: dict[str, str]  # an empty one is deleted
    inputs: list[str]
    news: str  # for all hosts


class KeepFlows(NamedTuple):
    """Drop the copies of this host's flows, but for these."""

    flows: list[str]


class ForgetTaken(NamedTuple):
    flows: list[str]


class Adopt(NamedTuple):
    """Take flows whose owners are silent. The result has [ref, its running groups] for each."""


class ReadFlow(NamedTuple):
    """The result has `inputs` from `start` on, and with the last of them the `parts`."""

    flow: str
    start: int


class AskOwner(NamedTuple):
    """Pass a command on to a flow's owner. The result is "gone" if nobody can carry it out."""

    flow: str
    verb: str
    request: str
    owner_name: str


class Supersede(NamedTuple):
    """Have other hosts skip the job's runs that wait in flows older than this."""

    job: str
    begun: str  # by Redis's clock; Lua would round a number


class Follow(NamedTuple):
    """Ask for children that a parent's host has left to others. The result lists those won."""

    parent: str
    children: list[str]
    event: str  # that told of the parent's runs
    runs: list[int]
    own_children: list[str]  # each host runs these


class ReadJoin(NamedTuple):
    child: str


class SwapJoin(NamedTuple):
    """Write a join, if it is still that version. The result is the join, as for `ReadJoin`."""

    child: str
    version: str
    text: str
    parents: list[str]
    flow: str


class EndBackfill(NamedTuple):
    job: str
    slots: list[str]


class PublishJobs(NamedTuple):
    version: str
    digests: str


class FetchJobs(NamedTuple):
    host: str


Message = tuple[Any, ...]

_WIRE_NAMES: dict[type, str] = {
    ClaimSlot: "claim",
    CloseSchedule: "close",
    RestoreCursors: "restore",
    AskForRecords: "ask_for_records",
    DisownSlot: "disown",
    Acquire: "acquire",
    CountStart: "count_start",
    Declare: "hold",
    Keep: "keep",
    Vacate: "vacate",
    FindExcess: "excess",
    Put: "put",
    Report: "report",
    Hasten: "hasten",
    Reopen: "reopen",
    FindEnded: "over",
    ReadInbox: "read_inbox",
    Admit: "admit",
    Finish: "finish",
    Reclaim: "reclaim",
    Leave: "leave",
    Cancel: "cancel",
    Replace: "replace",
    Pause: "pause",
    Resume: "resume",
    Audited: "audited",
    ParentEnded: "parent",
    ForgetParents: "forget_parents",
    SaveFlow: "save_flow",
    KeepFlows: "keep_flows",
    ForgetTaken: "forget_taken",
    Adopt: "adopt",
    ReadFlow: "read_flow",
    AskOwner: "ask_owner",
    Supersede: "supersede",
    Follow: "follow",
    ReadJoin: "read_join",
    SwapJoin: "swap_join",
    EndBackfill: "end_backfill",
    PublishJobs: "publish_jobs",
    FetchJobs: "jobs_of",
}
_KINDS = {name: kind for kind, name in _WIRE_NAMES.items()}


def encode(messages: Iterable[Message]) -> list[list[Any]]:
    """The messages as the script and the outbox take them: [name, argument, ...]."""
    return [[_WIRE_NAMES[type(message)], *message] for message in messages]


def as_text(messages: Iterable[Message]) -> str:
    return json.dumps(encode(messages), separators=(",", ":"), check_circular=False)


def flow_gone(flow: str) -> SaveFlow:
    """For a flow that its owner no longer has. The news is then only its name."""
    return SaveFlow(flow, "done", {"has_ended": True}, {}, [], json.dumps(flow))


def time_of(entry_id: str) -> float:
    """When an entry was added to its stream, by Redis's clock."""
    return int(entry_id.partition("-")[0]) / 1000


def decode(encoded: Iterable[Sequence[Any]]) -> list[Message]:
    return [_KINDS[name](*arguments) for name, *arguments in encoded]


def as_pairs(flat: Any) -> dict[str, str]:
    """Read a flat list of keys and values. Lua's JSON writes an empty list as an empty object."""
    return dict(zip(flat[::2], flat[1::2], strict=True)) if flat else {}
