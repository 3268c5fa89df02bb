"""A unit's Condition…= and Assert…= settings, as commands that succeed if those hold."""

import os
import shlex
import stat
from pathlib import Path
from typing import NamedTuple

from schedd.systemd.commands import Line
from schedd.systemd.units import Unit

_TEST_OPTIONS = {"PathExists": "-e", "PathIsDirectory": "-d", "PathIsSymbolicLink": "-L"}
# These have one answer for every process on the host.
_OF_THE_HOST = (
    *("ACPower", "Architecture", "CPUFeature", "CPUs", "Capability", "Host", "KernelCommandLine"),
    *("KernelVersion", "Memory", "OSRelease", "Virtualization"),
)
_OF_A_PATH = (
    *_TEST_OPTIONS,
    *("PathExistsGlob", "PathIsMountPoint", "PathIsReadWrite", "DirectoryNotEmpty"),
    *("FileNotEmpty", "FileIsExecutable"),
)


class Condition(NamedTuple):
    key: str
    value: str

    @property
    def kind(self) -> str:
        return self.key.removeprefix("Condition").removeprefix("Assert")

    @property
    def subject(self) -> str:
        return self.value.removeprefix("|").lstrip().removeprefix("!").lstrip()

    def has_same_result(self, *, as_root: bool, in_sandbox: bool) -> bool:
        """Whether a job gets the answer that systemd does, which asks as root and outside."""
        if in_sandbox or self.kind not in (*_OF_THE_HOST, *_OF_A_PATH):
            return False
        if as_root or self.kind in _OF_THE_HOST:
            return True
        return self.kind in (*_TEST_OPTIONS, "FileNotEmpty") and _is_in_public(self.subject)


def of(unit: Unit, prefix: str) -> list[Condition]:
    return [Condition(it.key, unit.read(it, unit.expand)) for it in unit.take(rf"{prefix}\w+")]


def lines(*groups: list[Condition]) -> list[Line]:
    """Return the commands for several units' conditions, with none repeated."""
    return list({tuple(line.argv): line for group in groups for line in _lines(group)}.values())


def _lines(conditions: list[Condition]) -> list[Line]:
    """Use `test` where it will do, and one `systemd-analyze` for the rest, as | groups them."""
    found, typed = [], []
    for condition in conditions:
        if condition.kind in _TEST_OPTIONS and condition.value.lstrip("! ").startswith("/"):
            negation = ["!"] * condition.value.startswith("!")
            test = [*negation, _TEST_OPTIONS[condition.kind], condition.subject]
            if condition.key.startswith("Assert"):  # a run that fails has to say why
                complaint = shlex.join(["echo", f"{condition.key}={condition.value} failed"])
                script = f"test {shlex.join(test)} || {{ {complaint} >&2; exit 1; }}"
                found.append(Line(condition.key, ":", ["/bin/sh", "-c", script]))
            else:
                found.append(Line(condition.key, ":", ["test", *test]))
        else:
            typed.append(f"{condition.key}={condition.value.replace('%', '%%')}")
    if typed:
        found.append(Line("Condition", ":", ["systemd-analyze", "condition", *typed]))
    return found


def _is_in_public(path: str) -> bool:
    folders = {*Path(path).parents, *Path(os.path.realpath(path)).parents}
    return all(os.stat(it).st_mode & stat.S_IXOTH for it in folders if os.path.exists(it))
