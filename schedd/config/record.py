"""Frozen records whose attributes are the keys of a TOML table.

A key is declared once, as an attribute of its record. Validation, the reference pages and the
JSON Schema all read that declaration.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn

from schedd.config.problems import MOST_PROBLEMS, shown, without_urls
from schedd.errors import ScheddError
from schedd.text import respelling, shortened


class Kind(NamedTuple):
    """A type of value."""

    # Gives the value in its one JSON-serialisable form, or raises ValueError("expected ...").
    # The second argument is the folder at which relative paths start.
    read: Callable[[Any, str], Any]
    schema: dict[str, Any]
    secret: bool = False  # never show the value in a message


# Where a job key belongs in a file of steps. `steps.PLACES` says what each means.
Place = Literal["flow", "own", "first", "step", "default", "both"]


class Key(NamedTuple):
    attribute: str
    kind: Kind
    default: Any  # as it would be typed in a file
    meaning: str
    topic: str
    unset: str  # what holds when there is no default, in words
    per_job: bool  # only a job file may set it, and not [defaults]
    name: str
    place: Place


class Mistakes(Exception):
    """The problems within a nested table, each starting with its key."""

    def __init__(self, problems: list[str]) -> None:
        self.problems = problems


def key(
    kind: Kind,
    default: Any,
    meaning: str,
    *,
    topic: str = "",
    unset: str = "",
    per_job: bool = False,
    name: str = "",
    place: Place = "default",
) -> Any:
    return Key("", kind, default, meaning, topic, unset, per_job, name, place)


class Record:
    """`values` holds the keys that were set, and the class holds the defaults of the others."""

    __slots__ = ("__dict__",)
    KEYS: ClassVar[dict[str, Key]]  # by their names in the file

    def __init_subclass__(cls) -> None:
        cls.KEYS = {}
        for attribute, declared in list(vars(cls).items()):
            if isinstance(declared, Key):
                name = declared.name or attribute
                cls.KEYS[name] = declared._replace(attribute=attribute, name=name)
                default = declared.default
                setattr(
                    cls, attribute, default if default is None else declared.kind.read(default, "")
                )

    def __init__(self, values: dict[str, Any]) -> None:
        object.__setattr__(self, "__dict__", values)

    @property
    def values(self) -> dict[str, Any]:
        return self.__dict__

    def __setattr__(self, name: str, value: NoReturn) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values,)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.__dict__ == self.__dict__


def read_table(
    keys: Mapping[str, Key], table: Mapping[str, Any], folder: str, problems: list[str]
) -> dict[str, Any]:
    """The good values of `table`, by attribute. The bad ones are added to `problems`."""
    values: dict[str, Any] = {}
    for name, value in table.items():
        declared = keys.get(name)
        if declared is None:
            hint = _hint(name, value, keys) if len(problems) < MOST_PROBLEMS else ""
            problems.append(f"{shortened(without_urls(name))}: unknown key.{hint}")
        elif value is False and declared.default is None and not declared.per_job:
            values[declared.attribute] = None  # switches off what [defaults] set
        else:
            good = read_value(name, declared.kind, value, folder, problems)
            if good is not None:
                values[declared.attribute] = good
    return values


def read_value(name: str, kind: Kind, value: Any, folder: str, problems: list[str]) -> Any:
    """The value in its normal form; or None, with an addition to `problems`."""
    try:
        return kind.read(value, folder)
    except Mistakes as mistakes:
        problems.extend(f"{name}.{problem}" for problem in mistakes.problems)
    except (ValueError, ScheddError) as error:
        problems.append(f"{name}: {error}" if kind.secret else f"{name} = {shown(value)}: {error}")
    return None


# What other schedulers call the same thing, where spelling alone would not find it.
_OTHER_NAMES = {
    "cmd": "command",
    "exec": "command",
    "run": "command",
    "script": "command",
    "cron": "schedule",
    "every": "schedule",
    "interval": "schedule",
    "oncalendar": "on_calendar",
    "tz": "timezone",
    "cwd": "workdir",
    "dir": "workdir",
    "directory": "workdir",
    "working_directory": "workdir",
    "environment": "env",
    "after": "depends_on",
    "needs": "after",
    "foreach": "for_each",
    "mailto": "notify",
    "venv": "python",
    "retry": "retries",
    "max_retries": "retries",
    "workers": "concurrency",
    "max_instances": "concurrency",
    "timeout_seconds": "timeout",
    "start": "start_at",
    "end": "end_at",
    "start_date": "start_at",
    "end_date": "end_at",
}
# Keys of other schedulers whose nearest key here is not simply another name for them.
_OTHER_HINTS = {
    "on_failure": ' For an alert when a run fails, set "notify".',
    "on_success": ' To follow this job, give the next one "depends_on".',
    "step": " Each step is a table with a header such as [steps.load].",
    "priority": ' For the CPU set "nice", and for the disk "io_priority". A run\'s place in the '
    "queue is an option of enqueue.",
    "disabled": " To switch a job off, write enabled = false.",
}


def _other_hint(name: str) -> str:
    bare = name.lower().replace("_", "").replace("-", "")
    return next((hint for key, hint in _OTHER_HINTS.items() if key.replace("_", "") == bare), "")


def _hint(name: str, value: object, keys: Mapping[str, Key]) -> str:
    if _OTHER_NAMES.get(name.lower()) in keys:
        return f' Did you mean "{_OTHER_NAMES[name.lower()]}"?'
    if "schedule" in keys and (hint := _other_hint(name)):
        return hint
    if nearest := respelling(name, keys):
        return nearest
    if isinstance(value, dict) and value.keys() & keys.keys():
        return " Its keys belong outside that table: remove the [header] above them."
    if name == "name" and "command" in keys:
        return " A job is named after its file."
    return ""
