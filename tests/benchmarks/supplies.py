"""The peers and the C programs, each put into a cache on first use."""

import atexit
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
CHECKOUT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "schedd-bench"
PIP = ["APScheduler==3.11.4", "cronstable[speedups]==1.2.72", "huey==3.6.1"]
NPM = ["node-schedule@2.1.2", "bullmq@6.9.0", "ioredis@6.2.0"]

versions = set()  # of the peers that were used


class Missing(Exception):
    """The text is the command that provides it."""


def program(name, package):
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
        return path
    raise Missing(f"sudo apt install {package}")


def need_root():
    if os.geteuid():
        raise Missing("sudo make bench")


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def cached(name, recipe, make):
    """The path that `make` has filled. It is made anew when the recipe changes."""
    path = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    done = path.with_suffix(".done")
    if not done.exists():
        print(f"installing {path}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        output("rm", "-rf", "--one-file-system", path)
        make(path)
        done.touch()
    return path


def compiled(name, *options):
    source = PROGRAMS / f"{name}.c"

    def make(path):
        output(program("gcc", "gcc libc6-dev"), "-O2", *options, "-o", path, source)

    return cached(name, source.read_text(), make)


def python(pins=PIP):
    """The same interpreter as schedd's, with the Python peers."""

    def make(path):
        output(sys.executable, "-m", "venv", path)
        output(path / "bin/pip", "install", *pins)

    versions.update(pin.replace("==", " ") for pin in pins)
    return cached("python", [os.path.realpath(sys.executable), pins], make) / "bin/python"


def node():
    """The program, and the environment in which it finds the Node peers."""

    def make(path):
        output(program("npm", "npm"), "install", "--prefix", path, *NPM)

    node = program("node", "nodejs npm")
    versions.update([f"Node {output(node, '--version')[1:]}"], (p.replace("@", " ") for p in NPM))
    return node, {"NODE_PATH": str(cached("node", NPM, make) / "node_modules")}


def debian():
    """A Debian 12 tree with systemd, systemd-nspawn and what schedd's package depends on."""
    packages = "systemd-sysv,dbus,systemd-container,python3,ca-certificates,tzdata"
    options = ["--variant=minbase", f"--include={packages}", "bookworm"]

    def make(path):
        debootstrap = program("debootstrap", "debootstrap")
        mirrors = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
        # With mounts of its own, an interrupted build leaves none behind.
        output("unshare", "--mount", debootstrap, *options, path, *mirrors.split()[:1])

    need_root()
    return cached("debian", options, make)


@cache
def debian_with_schedd():
    """A copy of that tree in which this checkout's package is installed. It lasts for one run."""
    base = debian()
    print("building and installing the package", file=sys.stderr)
    tree = Path(tempfile.mkdtemp(prefix="packaged-", dir=CACHE))
    atexit.register(output, "rm", "-rf", "--one-file-system", tree)
    output("cp", "--archive", "--reflink=auto", f"{base}/.", tree)
    built = output(sys.executable, CHECKOUT / "packaging/build_deb.py", "--output", tree / "root")
    install = ["dpkg", "--force-unsafe-io", "--install", f"/root/{Path(built).name}"]
    output(program("chroot", "coreutils"), tree, *install)
    output("sync", "--file-system", tree)  # or the first measurement's syncs would wait for it
    return tree


def busybox():
    need_root()
    binary = program("busybox", "busybox-static")
    if "crond" not in output(binary, "--list").split():  # Debian's other build has none
        raise Missing("sudo apt install busybox-static")
    versions.add("busybox " + output(binary, "--help").split()[1][1:])
    return binary
