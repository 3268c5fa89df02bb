"""Pins the newest libraries that pyproject.toml allows, for the Debian package to bundle."""

import json
import subprocess
import tomllib

from libraries import CACHE, HERE, PINS, PIP, download
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# The package runs on each of these, and pip alone would consider only the one that runs it.
PYTHONS = ("3.11.0", "3.12.0", "3.13.0", "3.14.0")


def requirements() -> list[Requirement]:
    """What schedd[all] needs directly."""
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pending, found = project["dependencies"] + extras["all"], []
    while pending:
        requirement = Requirement(pending.pop())
        if requirement.name == project["name"]:
            pending += [line for extra in requirement.extras for line in extras[extra]]
        else:
            found.append(requirement)
    return found


def is_needed(requirement: Requirement) -> bool:
    return not requirement.marker or any(
        requirement.marker.evaluate(
            {"extra": "", "python_full_version": python, "python_version": python[:4]}
        )
        for python in PYTHONS
    )


def _resolve() -> dict[str, str]:
    wanted = set(map(str, requirements()))
    while True:
        resolve = ["install", "--dry-run", "--ignore-installed", "--report=-", *wanted]
        report = json.loads(subprocess.check_output([*PIP, *resolve]))
        chosen = [library["metadata"] for library in report["install"]]
        versions = {str(canonicalize_name(each["name"])): each["version"] for each in chosen}
        needs = [Requirement(line) for each in chosen for line in each.get("requires_dist", [])]
        missing = {
            f"{need.name}{need.specifier}"
            for need in needs
            if is_needed(need) and canonicalize_name(need.name) not in versions
        }
        if not missing:
            return versions
        wanted |= missing


def refresh() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    lines = [
        f"{name}=={version} --hash=sha256:{download(name, version)}\n"
        for name, version in sorted(_resolve().items())
    ]
    PINS.write_text("# What the Debian package bundles. Written by `make pins`.\n" + "".join(lines))


if __name__ == "__main__":
    refresh()
