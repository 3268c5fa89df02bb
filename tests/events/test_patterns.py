import os
from contextlib import closing

import pytest

from schedd.config.job_file import build_job
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings
from schedd.watch.folders import Folders
from schedd.watch.settling import Files


def job_with(path="/etc/jobs.d/a.toml", **keys):
    return build_job("a", path, {"command": "true"} | keys, Settings({}))


@pytest.mark.parametrize(
    "pattern, found",
    [
        ("in/*.csv", ["in/a.csv"]),
        ("in/", ["in/a.csv", "in/b.txt", "in/link", "in/x"]),
        ("in/.*", ["in/.c.csv", "in/.git"]),
        ("in/*/*.csv", ["in/x/d.csv"]),
        ("in/link/*.csv", ["in/link/d.csv"]),
        ("in/**/**/*.csv", ["in/a.csv", "in/x/d.csv", "in/x/y/e.csv"]),
        ("in/x/**", ["in/x/d.csv", "in/x/y", "in/x/y/e.csv"]),
        ("in/[ab].???", ["in/a.csv", "in/b.txt"]),
        ("*/link/*.csv", []),
        ("*/x/*.csv", ["in/x/d.csv"]),
        ("none/*", []),
    ],
)
def test_a_pattern_matches_as_in_a_shell_and_its_wildcards_follow_no_link(scratch, pattern, found):
    top = scratch / ("jobs" if "link" in pattern else "jobs[1]")
    for name in ("a.csv", "b.txt", ".c.csv", "x/d.csv", "x/y/e.csv", ".git/f.csv"):
        (top / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (top / "in" / name).touch()
    (top / "in/link").symlink_to("x")
    with closing(Folders(job_with(top / "a.toml", watch=pattern).watch)) as folders:
        assert [os.path.relpath(it, top) for it in folders.scan() if it] == found
        assert folders.problem is None


@pytest.mark.parametrize("folder", ["etc/jobs", "etc/jobs[1]", "link"])
def test_a_file_has_one_path_however_its_folder_is_spelt(scratch, folder):
    for name in ("etc/jobs", "etc/jobs[1]", "etc/in", "in"):
        (scratch / name).mkdir(parents=True)
        (scratch / name / "a").touch()
    (scratch / "link").symlink_to("etc/jobs")
    patterns = ["../in/*", "../../etc/in/../in/a", f"{scratch}/etc/in/", f"/..{scratch}/etc/in/a"]
    with closing(Folders(job_with(scratch / folder / "a.toml", watch=patterns).watch)) as folders:
        assert [it for it in folders.scan() if it] == [f"{scratch}/etc/in/a"]


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"watch": "/in/*/../a"}, "cannot follow a wildcard"),
        ({"watch": "/in/*.{a,b}"}, "braces are not expanded"),
        ({"watch": "/in/**.csv"}, "between slashes"),
        ({"watch": "~/in/*"}, "not expanded"),
        ({"watch": True}, "a path with wildcards"),
        ({"watch_settle": "2s"}, "nothing to watch"),
        ({"webhook": "hunter2"}, "secret_file"),
        ({"webhook": {"secret": "hunter2"}}, "secret_file"),
        ({"webhook": {"secret_file": False}}, "expected a path"),
        ({"webhook": {"secret_file": "/s", "max_size": "2MB"}}, "1MiB at most"),
        ({"webhook": {"secret_file": "/s", "rate": "often"}}, "webhook.rate"),
    ],
)
def test_a_mistake_is_named(keys, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        job_with(**keys)
    assert "hunter2" not in str(refusal.value)


@pytest.fixture
def runs_for():
    """Looks at a path, and says whether that gives a run."""
    ready = []
    files = Files(0, lambda path, mark, is_ready: ready.append(is_ready))

    def look(path, **news):
        ready.clear()
        files.look_at(str(path), **news)
        if files.next_due() < float("inf"):
            files.release_next()
        return any(ready)

    look.marks = files.marks
    return look


def test_a_file_counts_again_only_if_it_is_written_or_replaced(scratch, runs_for):
    (file := scratch / "a").write_text("1")
    assert runs_for(file) and not runs_for(file, restart_wait=True)
    file.chmod(0o600)
    assert not runs_for(file, restart_wait=True)
    file.write_text("12")
    assert runs_for(file)
    file.rename(scratch / "aside")
    assert not runs_for(file) and not runs_for.marks
    (scratch / "aside").rename(file)
    assert runs_for(file)


def test_the_files_of_a_folder_that_comes_back_do_not_count_again(scratch, runs_for):
    (folder := scratch / "in").mkdir()
    (folder / "a").touch()
    assert runs_for(folder / "a")
    folder.rename(scratch / "unmounted")
    folder.mkdir()
    assert not runs_for(folder / "a")
    (scratch / "unmounted").rename(folder)
    assert not runs_for(folder / "a")


def test_links_folders_and_pipes_do_not_count(scratch, runs_for):
    (scratch / "link").symlink_to("/etc/passwd")
    os.mkfifo(scratch / "pipe")
    assert not any(map(runs_for, (scratch / "link", scratch / "pipe", scratch)))
