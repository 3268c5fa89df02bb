"""Builds the Debian package. The same commit always gives the same bytes."""

import argparse
import email.utils
import gzip
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import libraries

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent
LEFTOVERS = shutil.ignore_patterns("__pycache__", ".*", "*~")


def add_program(root: Path) -> None:
    shutil.copytree(HERE / "root", root, ignore=LEFTOVERS)
    shutil.copytree(CHECKOUT / "systemd/user", root / "usr/lib/systemd/user", ignore=LEFTOVERS)
    copy_all(CHECKOUT / "systemd", "*.service", root / "lib/systemd/system")
    (root / "etc/schedd/jobs.d").mkdir(parents=True)

    private = root / "usr/lib/schedd"
    shutil.copytree(CHECKOUT / "schedd", private / "schedd", ignore=LEFTOVERS)
    libraries.unpack(private)
    # The system's certificates get updates, and have the admin's own among them.
    (private / "certifi/cacert.pem").unlink()
    (private / "certifi/cacert.pem").symlink_to("/etc/ssl/certs/ca-certificates.crt")


def add_documents(root: Path, version: str, epoch: int) -> None:
    share, private = root / "usr/share", root / "usr/lib/schedd"
    documents = share / "doc/schedd"
    shutil.copytree(CHECKOUT / "jobs.d", documents / "examples", ignore=LEFTOVERS)
    # Laid out as in the checkout, so that the pages' links and `cp -r docs/examples/...` work.
    shutil.copytree(CHECKOUT / "docs", documents / "docs", ignore=LEFTOVERS)
    copy_all(CHECKOUT, "CHANGELOG.md", documents)
    copy_all(CHECKOUT / "docs", "job.schema.json", share / "schedd")
    notice, licence = documents / "copyright", (CHECKOUT / "LICENSE").read_text()
    notice.write_text(notice.read_text().format(licence=licence))

    # With only the bundled libraries in reach, the pages do not depend on what this host has.
    date = time.strftime("%Y-%m-%d", time.gmtime(epoch))
    manuals = [sys.executable, "-BPS", HERE / "manuals.py", share, date]
    subprocess.run(manuals, env={"PYTHONPATH": str(private), "PATH": os.defpath}, check=True)

    notices = ["schedd bundles these libraries in /usr/lib/schedd, each under its own terms.\n"]
    for metadata in sorted(private.glob("*.dist-info")):
        files = [path for path in sorted(metadata.rglob("*")) if path.is_file()]
        terms = [path for path in files if re.match("LICEN|COPYING|NOTICE", path.name)]
        if not terms:
            sys.exit(f"{metadata.name} has no licence file, and cannot be bundled without one.")
        notices.append(f"{'=' * 78}\n{metadata.stem}\n{'=' * 78}\n")
        notices += [path.read_text(encoding="utf-8") for path in terms]
    (documents / "bundled-licences.gz").write_bytes(compressed("\n".join(notices)))

    maintainer = re.findall("Maintainer: (.*)", (root / "DEBIAN/control").read_text())[0]
    changelog = (
        f"schedd ({version}) stable; urgency=medium\n\n  * Build of schedd {version}.\n\n"
        f" -- {maintainer}  {email.utils.formatdate(epoch).replace('-0000', '+0000')}\n"
    )
    (documents / "changelog.gz").write_bytes(compressed(changelog))


def add_control(root: Path, version: str) -> None:
    files = [
        path
        for path in sorted(root.rglob("*"))
        if path.is_file() and not path.is_symlink() and path.parent.name != "DEBIAN"
    ]
    sums = (
        f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(root)}\n"
        for path in files
    )
    (root / "DEBIAN/md5sums").write_text("".join(sums))
    size = sum(path.stat().st_size // 1024 + 1 for path in files)
    control = root / "DEBIAN/control"
    control.write_text(control.read_text().format(version=version, size=size))


def make_reproducible(root: Path, epoch: int) -> None:
    """Set every mode and time, so that they do not depend on the builder's umask and clock."""
    for path in [root, *root.rglob("*")]:
        if not path.is_symlink():
            is_script = not path.is_relative_to(root / "usr/lib") and starts_with_shebang(path)
            path.chmod(0o755 if path.is_dir() or is_script else 0o644)
        os.utime(path, (epoch, epoch), follow_symlinks=False)


def starts_with_shebang(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(b"#!")


def copy_all(folder: Path, pattern: str, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for path in folder.glob(pattern):
        shutil.copyfile(path, target / path.name)


def compressed(text: str) -> bytes:
    return gzip.compress(text.encode(), mtime=0)


def source_date() -> int:
    last_commit = ["git", "-C", str(CHECKOUT), "log", "-1", "--format=%ct"]
    try:
        return int(os.environ.get("SOURCE_DATE_EPOCH") or subprocess.check_output(last_commit))
    except (OSError, ValueError, subprocess.CalledProcessError):
        sys.exit("Outside a git checkout, set SOURCE_DATE_EPOCH to the release's time in seconds.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = (CHECKOUT / "schedd/__init__.py").read_text()
    [own_version] = re.findall(r'(?m)^__version__ = "(.+)"$', source)
    parser.add_argument("--version", default=own_version, help="the package's, for a rebuild")
    parser.add_argument("--output", type=Path, default=CHECKOUT / "dist", metavar="FOLDER")
    arguments = parser.parse_args()
    if not shutil.which("dpkg-deb"):
        sys.exit("Building the package needs dpkg-deb, which comes with dpkg.")
    epoch = source_date()
    package = arguments.output / f"schedd_{arguments.version}_all.deb"
    package.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        add_program(root)
        add_documents(root, arguments.version, epoch)
        add_control(root, arguments.version)
        make_reproducible(root, epoch)
        build = ["dpkg-deb", "--root-owner-group", "-Zxz", "-z3", "--build", root, package]
        environment = {"PATH": os.environ["PATH"], "SOURCE_DATE_EPOCH": str(epoch)}
        subprocess.run(build, env=environment, check=True, stdout=subprocess.DEVNULL)
    print(package)


if __name__ == "__main__":
    main()
