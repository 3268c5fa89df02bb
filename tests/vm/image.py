"""The test machine's two disks: Debian, which is cached, and this checkout, which is not."""

import compileall
import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

HERE = Path(__file__).parent
CHECKOUT = HERE.parent.parent
CACHE = Path("/var/cache/schedd-tests")

LAUNCHER = """\
#!/opt/schedd/bin/python
from schedd.cli import main
main()
"""


def folder_of(script="build-image.sh", *arguments):
    recipe = [(HERE / script).read_text(), (HERE / "agent.py").read_text(), *arguments]
    return CACHE / f"vm-{hashlib.sha256(''.join(recipe).encode()).hexdigest()[:12]}"


def built(script, *arguments):
    """The folder that the script fills. It is run only once."""
    folder = folder_of(script, *arguments)
    if not folder.exists():
        CACHE.mkdir(exist_ok=True)
        with open(CACHE / "vm.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                draft = folder.with_suffix(".draft")
                shutil.rmtree(draft, ignore_errors=True)
                # With mounts of its own, an interrupted build leaves none behind.
                build = ["unshare", "--mount", "bash", HERE / script, draft, *arguments]
                subprocess.run(build, check=True)
                draft.rename(folder)
    return folder


def debian(*packages):
    """The folder that holds kernel, initrd and root.img, with these packages added."""
    return built("build-image.sh", *packages)


def libraries():
    """The installed distributions that schedd[all] needs."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + extras["cluster"] + extras["notify"] + extras["web"]
    found = {}
    while wanted:
        requirement = Requirement(wanted.pop())
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            library = importlib.metadata.distribution(requirement.name)
            if found.setdefault(library.name, library) is library:
                wanted += library.requires or []
    return found.values()


def write_checkout_disk(disk):
    """A virtualenv for /opt/schedd, put together out here, where it takes a second."""
    tree = disk.with_suffix(".tree")
    packages = tree / "lib/python3.11/site-packages"
    for library in libraries():
        for file in library.files:
            if ".." not in file.parts and file.locate().exists():
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), packages / file)
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "schedd", packages / "schedd", ignore=ignore)
    compileall.compile_dir(packages / "schedd", quiet=1)
    (tree / "bin").mkdir()
    (tree / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    (tree / "bin/python").symlink_to("/usr/bin/python3")
    (tree / "bin/schedd").write_text(LAUNCHER)
    (tree / "bin/schedd").chmod(0o755)
    subprocess.run(["chmod", "-R", "go-w,a+rX", tree], check=True)
    as_root = [] if os.geteuid() == 0 else ["unshare", "--map-root-user"]
    make = ["/sbin/mke2fs", "-q", "-t", "ext4", "-L", "schedd", "-d", tree, disk, "300M"]
    subprocess.run([*as_root, *make], check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(tree)


if __name__ == "__main__":
    print(debian())
