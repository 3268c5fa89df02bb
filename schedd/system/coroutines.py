"""Code that is written once, as a coroutine, for callers that block and for those that await."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine
    from typing import Any, TypeVar

    T = TypeVar("T")


def finish(coroutine: "Coroutine[Any, Any, T]") -> "T":
    """The value of a coroutine that blocks wherever it waits, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    coroutine.close()
    raise RuntimeError(f"{coroutine!r} needs an event loop")
