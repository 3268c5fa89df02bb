"""How a run is named throughout a cluster.

A run's *ref* stays the same all its life. It is "HOST/ID" or one of these:

    s/JOB/SLOT  a slot
    x/ENTRY     a run from the inbox
    k/JOB/KEY   the first run with a key; k//JOB//KEY if the job is in a sub-folder
    u/HOST/ID   a run with a key that a cancelled run had before; or a `unique` one
    p/HOST/ID   one of those, until Redis has said which ref it has; known to its host alone
    f/FLOW/HOST/ID        a run of a flow, other than its first
    f/FLOW/all/N/JOB      all the items of a step, after N retries of the flow
    o/JOB       the note of an outage; known to its host alone

Its *name* in Redis is its ref, and "r/N/REF" once `schedd retry` has reopened it N times. A host
with 0.1.0 takes each name for a run of its own, which is how that release saw a retry.
"""

from schedd.lifecycle import WAITING
from schedd.model import Flow, RunRecord


def slot_ref(job: str, slot: int) -> str:
    return f"s/{job}/{slot}"


def key_ref(run: RunRecord) -> str:
    if "/" in run.job:  # or the key "sync/1" of "sales" would be the key "1" of "sales/sync"
        return f"k//{run.job}//{run.key}"
    return f"k/{run.job}/{run.key}"


def items_ref(flow: Flow, job: str) -> str:
    return f"f/{flow.ref}/all/{flow.generation}/{job}"


def flow_of(ref: str | None) -> str | None:
    """The flow of a run that is not its first."""
    return ref.split("/")[1] if ref and ref.startswith("f/") else None


def ref_of(run: RunRecord, me: str, flow: Flow | None = None) -> str:
    """The ref of any run. One that has never left this host has none stored."""
    if flow and flow.ref and flow.id != run.id:
        return run.ref or f"f/{flow.ref}/{me}/{run.id}"
    slot = run.last_slot or run.slot
    return run.ref or (slot_ref(run.job, slot) if slot else f"{me}/{run.id}")


def join(ref: str, reopened: int) -> str:
    return f"r/{reopened}/{ref}" if reopened else ref


def split(name: str) -> tuple[str, int]:
    """The ref, and how often the run was reopened."""
    if not name.startswith("r/"):
        return name, 0
    _, reopened, ref = name.split("/", 2)
    return ref, int(reopened)


def name_of(run: RunRecord) -> str:
    return join(run.ref or "", run.reopened)


def is_unnamed(run: RunRecord) -> bool:
    """Whether it waits for Redis to say which ref it has."""
    return run.state in WAITING and (run.ref or "p/").startswith("p/")


def origin_of(name: str) -> str:
    """The host that accepted the run; empty if any host may be waiting for it."""
    head = name.partition("/")[0]
    return head if len(head) > 1 else ""
