"""How long after its slot a job is due: `jitter`, and its turn in a `spread` pool."""

from collections.abc import Iterable

from schedd.config.job import Job


def slot_delay(job: Job, slot: int, share: float) -> float:
    """The delay for a job with this share of its pool's cycle.

    It never reaches the slot after, so that slots fall due in order.
    """
    if not (share or job.jitter) or (timetable := job.timetable) is None:
        return 0
    return delay_between(job, slot, timetable.next_after(slot), share, timetable.interval)


def delay_between(
    job: Job, slot: int, following: int | None, share: float, interval: int | None
) -> float:
    """`slot_delay`, for a caller that has the slot after and the schedule's interval at hand."""
    gap = following - slot if following else job.jitter
    offset = share * min(gap, interval or gap)
    if not job.jitter:
        return offset
    return offset + fraction(f"{job.seed}@{slot}") * min(job.jitter, gap - offset)


def pool_shares(members: Iterable[tuple[str, str]]) -> dict[str, dict[str, float]]:
    """Given each job's name and pool: for each pool, how far into the cycle each job starts."""
    pools: dict[str, list[str]] = {}
    for name, pool in members:
        pools.setdefault(pool, []).append(name)
    return {
        pool: {name: index / len(names) for index, name in enumerate(sorted(names))}
        for pool, names in pools.items()
    }


def fraction(seed: str) -> float:
    """A number from 0 up to 1 that is the same for the same seed, in every process."""
    import hashlib  # which loads OpenSSL

    return int.from_bytes(hashlib.sha256(seed.encode()).digest()[:6]) / 2**48
