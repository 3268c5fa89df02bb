"""The libraries that the Debian package bundles. Run this file to refresh their pins."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HERE = Path(__file__).resolve().parent
PINS = HERE / "libraries.txt"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "schedd-libraries"
PIP = [sys.executable, "-m", "pip", "--quiet", "--quiet"]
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


def pins() -> list[tuple[str, str, str]]:
    """Name, version and SHA-256 of each library."""
    return re.findall(r"^(\S+)==(\S+) --hash=sha256:(\w+)$", PINS.read_text(), re.MULTILINE)


def unpack(target: Path) -> None:
    """Put the pinned libraries in `target`, as pure Python with their metadata and licences."""
    CACHE.mkdir(parents=True, exist_ok=True)
    for name, version, digest in pins():
        archive = CACHE / digest
        if not archive.exists() or _digest(archive) != digest:
            _download(name, version, digest)
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as wheel:
                wheel.extractall(target)
        else:
            _unpack_source(archive, name, version, target)
    # Compiled speed-ups suit one Python on one processor; each library has a fallback for its own.
    for path in [*target.rglob("*.so"), *target.rglob("*.[ch]"), *target.glob("*-info/RECORD")]:
        path.unlink()
    for path in [*target.glob("*.data"), *target.glob("*.libs")]:
        shutil.rmtree(path)


def _unpack_source(archive: Path, name: str, version: str, target: Path) -> None:
    """For a library that has no wheel, and is one folder of Python named after itself."""
    metadata = f"{name}-{version}.dist-info"
    with tarfile.open(archive) as source:
        for member in source:
            inner = member.name.partition("/")[2]
            if inner == "PKG-INFO":
                inner = f"{metadata}/METADATA"
            elif inner.startswith("LICEN"):
                inner = f"{metadata}/{inner}"
            elif not inner.startswith(f"{name}/"):
                continue
            if content := source.extractfile(member):
                (target / inner).parent.mkdir(parents=True, exist_ok=True)
                (target / inner).write_bytes(content.read())


def _download(name: str, version: str, digest: str | None = None) -> str:
    """Cache one library under its digest. Every host asks for the same platform's wheel."""
    platform = ["--python-version=3.11", "--platform=manylinux2014_x86_64"]
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        wanted = Path(folder, "wanted.txt")
        wanted.write_text(f"{name}=={version}" + (f" --hash=sha256:{digest}" if digest else ""))
        download = ["download", "--no-deps", *platform, "--dest", f"{folder}/got", "-r", wanted]
        subprocess.run([*PIP, *download], check=True)
        [archive] = Path(folder, "got").iterdir()
        return archive.rename(CACHE / _digest(archive)).name


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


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
        f"{name}=={version} --hash=sha256:{_download(name, version)}\n"
        for name, version in sorted(_resolve().items())
    ]
    PINS.write_text("# What the Debian package bundles. Written by `make pins`.\n" + "".join(lines))


if __name__ == "__main__":
    refresh()
