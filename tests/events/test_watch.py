import base64
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.hanging import dead_mount, private_mounts
from tests.support import lines_of, need_root, until

pytestmark = pytest.mark.slow


@pytest.fixture
def inbox(scratch):
    (folder := scratch / "in").mkdir()
    folder.chmod(0o755)
    return folder


def watch(home, pattern, name="load", **keys):
    """Returns a function that waits for so many runs, and gives the data of all."""
    (seen := home.path.parent / f"{name}.seen").touch()
    seen.chmod(0o666)
    command = f"""printf '%s\\n' "$(cat)" >> {seen}"""
    home.write_job(name, command=command, watch=pattern, watch_settle="50ms", **keys)

    def wait(count):
        until(lambda: len(lines_of(seen)) >= count, f"{count} runs", 60)
        return list(map(json.loads, lines_of(seen)))

    return wait


def names(runs):
    return sorted(os.path.basename(data["path"]) for data in runs)


def watcher_of(home):
    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    def find():
        with suppress(FileNotFoundError):  # a process or a descriptor that has just gone
            for pid in (pid for parent in children(home.daemon.pid) for pid in children(parent)):
                if any("inotify" in os.readlink(it) for it in Path(f"/proc/{pid}/fd").iterdir()):
                    return int(pid)

    return until(find, "the watching process")


def test_any_name_is_only_data_and_no_file_counts_twice_across_crashes(home, inbox):
    wait = watch(home, f"{inbox}/new/*")
    home.start()
    (inbox / "new").mkdir()
    odd = ["$(touch pwned)", "-rf", 'a"\n\x1b[2J', "é", os.fsdecode(b"\xff\xfe")]
    for name in odd:
        (inbox / "new" / name).touch()
    runs = wait(5)
    assert names(runs) == sorted(odd)
    (raw,) = [data["path_base64"] for data in runs if "path_base64" in data]
    assert base64.b64decode(raw) == bytes(inbox) + b"/new/\xff\xfe"
    assert "\x1b" not in home.run("history", "load").stdout

    home.wait_for("load", count=5)
    home.stop(signal.SIGKILL)
    (inbox / "new/in downtime").touch()
    home.start()
    wait(6)
    os.kill(watcher_of(home), signal.SIGKILL)
    (inbox / "new/~last").touch()
    assert names(wait(7)) == sorted([*odd, "in downtime", "~last"])
    assert len(home.runs("load")) == 7
    until(lambda: not home.ask("status")["faults"], "the fault to end")


def test_no_file_is_lost_in_an_overflow_and_an_open_one_waits(home, inbox):
    wait = watch(home, f"{inbox}/*.csv", **({} if os.geteuid() else {"user": "nobody"}))
    (inbox / "first.csv").touch()
    home.start()
    wait(1)
    os.kill(watcher := watcher_of(home), signal.SIGSTOP)
    with (inbox / "half.csv").open("wb", buffering=0) as half:
        half.write(b"1,")
        os.fchmod(half.fileno(), 0o644)
        for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
            (inbox / f"noise{number % 2}").touch()
        (inbox / "unheard.csv").touch()
        os.kill(watcher, signal.SIGCONT)
        assert names(wait(2)) == ["first.csv", "unheard.csv"]
    assert names(wait(3)) == ["first.csv", "half.csv", "unheard.csv"]


def test_a_user_learns_no_name_that_it_could_not_list(home, inbox):
    need_root()
    for name, mode in (("open", 0o755), ("blind", 0o711), ("closed", 0o700)):
        (inbox / name).mkdir()
        (inbox / name).chmod(mode)
        (inbox / name / f"in {name}").touch()
    wait = watch(home, [f"{inbox}/*/*", f"{inbox}/blind/*"], user="nobody")
    home.start()
    assert names(wait(1)) == ["in open"]
    (fault,) = until(lambda: home.ask("status")["faults"], "the fault")
    assert f"cannot list {inbox}/blind/: Permission denied" in fault
    assert "nobody may not list" in home.run("check").stderr

    (inbox / "open").chmod(0o711)
    (inbox / "open/hidden").touch()
    (inbox / "closed").chmod(0o755)
    assert names(wait(2)) == ["in closed", "in open"]


def test_each_file_has_a_flow_of_its_own(home, inbox):
    steps = {"read": {"command": "cat > $SCHEDD_RESULT"}, "load": {"command": "true"}}
    home.write_job("etl", watch=f"{inbox}/", watch_settle="50ms", steps=steps)
    home.start()
    for name in "ab":
        (inbox / name).touch()
    home.wait_for("etl:load", "succeeded", count=2)
    assert names(json.loads(run.result) for run in home.runs("etl:read")) == ["a", "b"]


def test_a_dead_mount_holds_up_only_its_own_watch(home, inbox, scratch):
    with private_mounts(), dead_mount(scratch / "dead") as dead:
        watch(home, f"{dead}/*", name="stuck")
        wait = watch(home, f"{inbox}/*")
        home.start()
        (inbox / "a").touch()
        wait(1)
        (fault,) = until(lambda: home.ask("status")["faults"], "the fault", 90)
        assert '"stuck"' in fault and "does not answer" in fault
        home.stop()
