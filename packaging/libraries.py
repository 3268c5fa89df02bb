"""The libraries that the Debian package bundles. Fetching them needs nothing but pip."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PINS = HERE / "libraries.txt"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "schedd-libraries"
PIP = [sys.executable, "-m", "pip", "--quiet", "--quiet"]


def pins() -> list[tuple[str, str, str]]:
    """Name, version and SHA-256 of each library."""
    return re.findall(r"^(\S+)==(\S+) --hash=sha256:(\w+)$", PINS.read_text(), re.MULTILINE)


def unpack(target: Path) -> None:
    """Put the pinned libraries in `target`, as pure Python with their metadata and licences."""
    CACHE.mkdir(parents=True, exist_ok=True)
    for name, version, digest in pins():
        archive = CACHE / digest
        if not archive.exists() or _digest(archive) != digest:
            download(name, version, digest)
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


def download(name: str, version: str, digest: str | None = None) -> str:
    """Cache one library under its digest. Every host asks for the same platform's wheel."""
    platform = ["--python-version=3.11", "--platform=manylinux2014_x86_64"]
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        wanted = Path(folder, "wanted.txt")
        wanted.write_text(f"{name}=={version}" + (f" --hash=sha256:{digest}" if digest else ""))
        fetch = ["download", "--no-deps", *platform, "--dest", f"{folder}/got", "-r", wanted]
        subprocess.run([*PIP, *fetch], check=True)
        [archive] = Path(folder, "got").iterdir()
        return archive.rename(CACHE / _digest(archive)).name


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
