"""When an unmet `only_if` is tried again, for the engine and `run-once` alike."""

UNMET = "only_if was not met"
_SHORTEST, _LONGEST = 1.0, 60.0


def next_delay(waited: float, wait_up_to: float) -> float | None:
    """The seconds until the next try, of which the last is at the deadline. None after that."""
    if waited >= wait_up_to:
        return None
    return min(max(_SHORTEST, waited / 2), _LONGEST, wait_up_to - waited)


def gave_up(wait_up_to: str, last_reason: str | None) -> str:
    return (last_reason or UNMET).replace(UNMET, f"{UNMET} within {wait_up_to}", 1)
