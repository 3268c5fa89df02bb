"""Writing, masking, rotating and reading logs."""

import os
import random
import re
import subprocess
import sys
from datetime import datetime

import pytest

from schedd.runner import logread
from schedd.runner.logread import read_log
from schedd.runner.logwrite import Logs
from schedd.runner.loop import Loop
from schedd.runner.masking import Secrets
from schedd.system.logfile import LogFile, gap_marker
from tests.support import until


def line(number, run=1):
    return f"2027-01-01T00:00:00.000+00:00 {run} out {number}\n".encode()


def numbers(path, **options):
    return [int(item.text) for item in read_log(path, **options)]


def chopped(data, dice):
    while data:
        size = dice.choice([1, 2, 3, 7, 500, 30_000])
        yield data[:size]
        data = data[size:]


def test_format(runner):
    result = runner.run(script="echo hello")
    path = runner.path / "logs/job.log"
    stamp = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}[+-]\d\d:\d\d"
    assert re.fullmatch(f"{stamp} 1 out hello", path.read_text().splitlines()[1])
    assert abs(datetime.fromisoformat(runner.log()[0].time).timestamp() - result.started) < 0.002
    assert path.stat().st_mode & 0o777 == 0o640


def test_output_cannot_forge_a_line_or_steer_a_terminal(runner):
    forged = "2027-01-01T00:00:00.000+00:00 9 schedd succeeded"
    run = runner.run(
        script="cat; printf '\\377\\303'", stdin=f"a\r{forged}\n\x1b[2J\x9b\u202e\té\0"
    )
    assert runner.output(run.run) == f"a\\r{forged}\n\\x1b[2J\\u009b\\u202e\té\\x00\\xff\\xc3"
    assert {item.run for item in runner.log()} == {run.run}


@pytest.mark.parametrize("seed", range(10))
def test_text_is_rebuilt_however_it_arrives(tmp_path, seed):
    dice = random.Random(seed)
    text = "".join(dice.choices(["\n", " ", "é", "😀", "+", "\\", "x" * 8192, "я" * 9000], k=80))
    loop, path = Loop(), tmp_path / "log"
    sink = Logs(loop, pytest.fail).sink({"log": str(path), "log_max_size": 10**5, "log_keep": 99})
    for chunk in chopped(text.encode(), dice):
        sink.write(1, "out", chunk)
    sink.flush()
    loop.close()
    assert "".join(item.text + item.end for item in read_log(path)) == text


@pytest.mark.parametrize("seed", range(30))
def test_secrets_are_masked_however_they_arrive(seed):
    dice = random.Random(seed)
    secrets = Secrets(["abcab", "bcd", "first line\nsecond line\n", ""])
    words = ["a", "b", "c", "d", "abc", "abcab", "first line", "\n", "second line", " "]
    data = "".join(dice.choices(words, k=200)).encode()
    shown = held = b""
    for chunk in chopped(data, dice):
        passed, held = secrets.split(held + chunk)
        shown += passed
    assert shown + secrets.hide(held) == secrets.hide(data)
    assert not re.search(b"abcab|bcd|first line|second line", secrets.hide(data))


def test_a_secret_written_slowly(runner):
    result = runner.run(
        script="printf 'is hun'; sleep 0.7; printf 'ter2, hun'", masks=["hunter2"], tail=99
    )
    assert runner.output(result.run) == result.tail == "is ***, hun"


def test_an_unfinished_line_shows_while_the_job_runs(runner):
    run = runner.launch(script="printf working; sleep 999")
    until(lambda: runner.output(run) == "working")


@pytest.mark.parametrize(
    "flood",
    [
        "yes $(seq -s. 40) | head -c 200M",
        "head -c 100M </dev/zero | tr '\\0' x",
        "head -c 9M /dev/urandom",
    ],
)
def test_floods_leave_memory_flat_and_logs_bounded(runner, flood):
    assert runner.run(script=flood, log_max_size=10**6, log_keep=2).outcome == "succeeded"
    sizes = {path.name: path.stat().st_size for path in (runner.path / "logs").iterdir()}
    assert sizes.keys() == {"job.log", "job.log.1", "job.log.2"} and max(sizes.values()) <= 10**6
    with open(f"/proc/{runner.pid}/status") as file:
        assert int(re.search(r"VmHWM:\s*(\d+)", file.read())[1]) < 40_000


def test_an_endless_flood_starves_nobody(runner):
    runner.launch(script="yes", job="flood", log_keep=0)
    assert runner.run(script="yes &", job="leftover", log_keep=0).outcome == "succeeded"
    assert runner.output(runner.run(script="echo hello").run) == "hello\n"


def test_a_symlink_is_not_followed_and_the_log_recovers(runner):
    (runner.path / "logs").mkdir()
    (runner.path / "logs/job.log").symlink_to(runner.path / "target")
    assert runner.run(script="echo hello").outcome == "succeeded"
    assert "job.log" in runner.faults[0] and not (runner.path / "target").exists()
    (runner.path / "logs/job.log").unlink()
    runner.wait(lambda: runner.faults[-1] is None)
    assert "up to 3 lines were lost" in runner.log()[0].text


def test_a_lower_keep_removes_the_surplus(tmp_path):
    for keep in (5, 1):
        for number in range(20):
            LogFile(str(tmp_path / "log"), 50, keep).append(line(number))
    assert numbers(tmp_path / "log") == [18, 19]


def full_log(path):
    """999 older files and the present one, each with one line. Returns the numbers in them."""
    for age in range(1000):
        path.with_name(f"log.{age}" if age else "log").write_bytes(line(999 - age))
    return [*range(1000)]


def test_a_long_rotation_moves_each_file_once_and_leaves_the_loop_free(tmp_path, monkeypatch):
    old, renames, rename = full_log(tmp_path / "log"), [], os.rename
    monkeypatch.setattr(os, "rename", lambda *names: (renames.append(names), rename(*names)))
    loop = Loop()
    logs = Logs(loop, pytest.fail)
    sink = logs.sink({"log": str(tmp_path / "log"), "log_max_size": 50, "log_keep": 999})
    for first in (1000, 1020):
        sink.write(1, "out", b"".join(b"%d\n" % number for number in range(first, first + 20)))
        assert len(renames) < 100
    while logs.backlogs:
        loop.turn()
    loop.close()
    assert numbers(tmp_path / "log") == [*old[40:], *range(1000, 1040)]
    assert len(renames) < 2000 and len(os.listdir(tmp_path)) == 1000


@pytest.mark.parametrize("steps", range(0, 60, 3))
def test_a_rotation_can_be_read_or_cut_short_at_any_step(tmp_path, steps):
    file = LogFile(str(tmp_path / "log"), 50, 25)
    file.append(b"".join(map(line, range(12))))
    rotation = file.appending(b"".join(map(line, range(12, 20))))
    for _ in range(steps):
        next(rotation, None)
    seen = numbers(file.path)
    assert len(seen) >= 12 and seen == [*range(len(seen))]
    rotation.close()
    file.append(line(100) + line(101))
    assert numbers(file.path) == [*seen, 100, 101]
    for number in range(200, 230):
        file.append(line(number))
    assert numbers(file.path) == [*range(204, 230)] and not os.path.exists(gap_marker(file.path))


def test_a_file_deleted_by_hand_leaves_the_order_intact(tmp_path):
    file = LogFile(str(tmp_path / "log"), 50, 9)
    file.append(b"".join(map(line, range(5))))
    os.unlink(f"{file.path}.2")
    file.append(b"".join(map(line, range(5, 9))))
    assert numbers(file.path) == [0, 1, 3, 4, 5, 6, 7, 8]


def test_a_large_file_is_freed_in_steps_unless_it_has_another_name(tmp_path):
    file = LogFile(str(tmp_path / "log"), 2**30, 0)
    for is_linked in (False, True):
        with open(file.path, "wb") as large:
            large.truncate(2**30)
        if is_linked:
            os.link(file.path, tmp_path / "kept")
        assert (len(list(file.appending(line(1)))) > 50) != is_linked
        assert numbers(file.path) == [1]
    assert (tmp_path / "kept").stat().st_size == 2**30


def test_a_flood_into_a_thousand_small_files_is_kept_in_order(runner):
    result = runner.run(script="seq 60000", log_max_size=1000, log_keep=999)
    until(lambda: "succeeded" in "".join(item.text for item in runner.log(result.run)[-1:]))
    kept = [*map(int, runner.output(result.run).split())]
    assert len(kept) > 20_000 and kept == [*range(kept[0], 60001)]


def start_writer(path, run):
    code = """if True:
        import sys
        from schedd.system.logfile import LogFile
        for n in range(3000):
            LogFile(sys.argv[1], 4000, 999).append(f"2027-01-01 {sys.argv[2]} out {n}\\n".encode())
    """
    return subprocess.Popen([sys.executable, "-c", code, path, str(run)])


def test_two_writers_lose_nothing(tmp_path):
    for writer in [start_writer(tmp_path / "log", run) for run in (1, 2)]:
        writer.wait()
    assert numbers(tmp_path / "log", run=1) == numbers(tmp_path / "log", run=2) == [*range(3000)]


def test_following_through_rotation(tmp_path):
    writer = start_writer(tmp_path / "log", 1)
    assert numbers(tmp_path / "log", follow=lambda: writer.poll() is None) == [*range(3000)]


@pytest.mark.parametrize("last", [None, 0, 1, 7, 150, 9999])
@pytest.mark.parametrize("run", [None, 1, 11, 5])
def test_last_and_run(tmp_path, monkeypatch, run, last):
    monkeypatch.setattr(logread, "_BLOCK", 200)
    runs = random.Random(0).choices([1, 11, 2], [10, 1, 10], k=500)
    for number, owner in enumerate(runs):
        LogFile(str(tmp_path / "log"), 3000, 99).append(line(f" {number} ", owner))
    with (tmp_path / "log").open("ab") as file:
        file.write(line(0)[:-1])  # still being written
    expected = [number for number, owner in enumerate(runs) if run in (None, owner)]
    if last is not None:
        expected = expected[max(0, len(expected) - last) :]
    assert numbers(tmp_path / "log", run=run, last=last) == expected
