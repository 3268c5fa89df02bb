"""Parts of a run's log, compared with what was written."""

import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedd.control.reports import run_logs
from schedd.control.reports.run_logs import Cursor, RunLog, Source
from schedd.runner import logplaces
from tests.support import scratch_folder

START = 1_800_000_000


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logplaces, "_BLOCK", 200)
        patch.setattr(run_logs, "_PIECE", 300)
        patch.setattr(run_logs, "_MOST_HITS", 3)
        patch.setattr(run_logs, "_BATCHES", (1, 4))
        yield


@pytest.fixture(autouse=True)
def forgotten_ends():
    logplaces._known_ends.clear()


def line(second, run, stream, text):
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S.000+00:00", time.gmtime(START + second))
    return f"{stamp} {run} {stream} {text}\n"


def started(second, attempt):
    return line(second, 7, "schedd", f"started (attempt {attempt}, pid 1)")


def log_of_run_7(folder, files, created=0, attempts=1):
    for age, lines in enumerate(reversed(files)):
        (folder / f"log.{age}".removesuffix(".0")).write_text("".join(lines))
    log = object.__new__(RunLog)
    log._instance = SimpleNamespace(job_log=lambda _: folder / "log")
    log._run = SimpleNamespace(created=START + created, attempt=attempts)
    log._sources, log.has_steps = [Source("job", frozenset([7]), 0)], False
    return log


def texts(lines):
    return [it["text"] for it in lines]


@settings(max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([7, 7, 77]), st.sampled_from(["out", "err"])), max_size=40),
    st.integers(0, 30),
    st.integers(1, 30),
    st.integers(1, 9),
    st.sampled_from([0, -1000]),
)
def test_every_way_through_a_log_gives_each_line_once(writes, older, a_file, a_page, clock_change):
    lines = [line(n, 6, "out", "a 7 out x") for n in range(older)] + [started(100, 1)]
    for n, (run, stream) in enumerate(writes):
        lines.append(line(100 + n + clock_change, run, stream, f"X{n}"))
    own = [it for it in lines if it.split()[1] == "7"]
    expected = [it[:-1].split(" ", 3)[3] for it in own]
    with scratch_folder() as folder:
        files = [lines[n : n + a_file] for n in range(0, len(lines), a_file)]
        log = log_of_run_7(folder, files, created=100)
        logplaces._known_ends.clear()  # an earlier example's files had the same inodes and times
        seen = texts((part := log.part(a_page))["lines"])
        while part["earlier"]:
            seen[:0] = texts((part := log.part(a_page, before=part["earlier"]))["lines"])
        assert seen == expected
        seen = texts((part := log.part(a_page, from_start=True))["lines"])
        while part["later"]:
            seen += texts((part := log.part(a_page, after=part["later"]))["lines"])
        assert seen == expected

        after = log.after(a_page, 100)
        assert (texts(after["lines"]), after["truncated"]) == (expected[a_page:], False)

        whole, cursor = "", Cursor()
        while cursor:
            text, cursor = log.piece(cursor)
            whole += text
        assert whole == "".join(own)

        seen, cursor = [], Cursor()
        while cursor:
            hits, cursor = log.search("x", "err", None, cursor)
            for hit in hits:
                part = log.part(a_page, around=hit["place"])
                assert part["lines"][part["marked"]]["text"] == "".join(hit["texts"])
                seen.append("".join(hit["texts"]))
        assert seen == [it.split()[3] for it in own if it.split()[2] == "err"]


def test_an_attempt_has_its_own_lines_after_its_start_was_rotated_away(tmp_path):
    forged = "started (attempt 3, pid 1)"
    lines = [line(0, 7, "out", forged), started(1, 3), line(1, 7, "out", "c"), started(2, 4)]
    log = log_of_run_7(tmp_path, [lines], attempts=4)
    found = [texts(log.part(10, attempt=n)["lines"]) for n in range(1, 6)]
    assert found == [[], [forged], [forged, "c"], ["started (attempt 4, pid 1)"], []]


def test_a_place_outlasts_rotation_and_says_when_it_is_gone(tmp_path):
    log = log_of_run_7(tmp_path, [[started(0, 1), *(line(0, 7, "out", n) for n in range(20))]])
    [hit], _ = log.search("19", "", None, Cursor())
    _, cursor = log.piece(Cursor())
    (tmp_path / "log").rename(tmp_path / "log.1")
    (tmp_path / "log").write_text(line(5, 7, "out", "new"))
    assert texts(log.part(4, around=hit["place"])["lines"]) == ["17", "18", "19", "new"]
    (tmp_path / "log.1").write_text(line(4, 7, "out", "same inode") * 30)
    assert log.part(4, around=hit["place"])["is_gone"]
    assert log.piece(cursor)[0].startswith("[lines were rotated out")


def test_text_is_found_across_colours_and_the_pieces_of_a_line(tmp_path):
    lines = [
        line(0, 7, "out", r"no \x1b[31msuch\x1b[0m disk"),
        line(0, 7, "out+", "no su"),
        *[line(0, 7, "err", "between")] * 10,
        line(0, 7, "out", "ch disk"),
        line(0, 7, "out", "no su"),
        line(0, 7, "out", "ch disk"),
    ]
    log = log_of_run_7(tmp_path, [lines])
    hits, _ = log.search("NO SUCH", "", None, Cursor())
    assert [hit["texts"] for hit in hits] == [("", "no such", " disk")] * 2
    assert log.search("2027", "", None, Cursor()) == ([], None)


def test_a_line_that_comes_long_after_the_run_is_found_on_each_look(tmp_path):
    others = [line(9, 8, "out", "x")] * 100
    lines = [started(0, 1), *others]
    for late in ("one", "two"):
        log_of_run_7(tmp_path, [lines]).part(1)
        lines += [line(9, 7, "out", late), *others]
        assert texts(log_of_run_7(tmp_path, [lines]).part(1)["lines"]) == [late]


def test_the_last_lines_are_one_attempts_and_reach_up_to_its_stderr(tmp_path):
    first = [started(0, 1), line(0, 7, "err", "first error")]
    output = [line(1, 7, "out", n) for n in range(30)]
    end = [str(n) for n in range(22, 30)]
    log = log_of_run_7(tmp_path, [first, [started(1, 2), *output]], attempts=2)
    assert [*map(texts, log.last_lines(2))] == [end]
    second = [started(1, 2), line(1, 7, "err", "second error"), *output]
    log = log_of_run_7(tmp_path, [first, second], attempts=2)
    assert [*map(texts, log.last_lines(2))] == [["second error"], end]
