"""Listing jobs.d, and writing to it."""

import os
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from inotify_simple import INotify, flags

from schedd.config import folder
from schedd.config.folder import job_name, scan
from schedd.config.search import find_job
from schedd.config.write import JobExists, remove_job, render_job, write_job
from schedd.errors import ScheddError
from schedd.instance import at_home

BAD_NAMES = ["@a", "-a", "a\nb", "a\u202e", "a\udcff", "a ", "é" * 121]


def test_scan(scratch):
    jobs = ["a.toml", "B.TOML", "резервная копия.toml", "v1.2.toml"]
    leftovers = ["a.toml~", ".a.toml", ".#a.toml", "#a.toml#", "a.toml.dpkg-old", "a.toml.rpmnew"]
    others = ["twice.toml", "twice.Toml", "@a.toml", "a.yaml", "old/a.toml", "code/tasks.py"]
    for name in jobs + leftovers + others:
        (scratch / name).parent.mkdir(exist_ok=True)
        (scratch / name).touch()
    listing = scan(scratch)
    assert listing.files == {name[:-5]: str(scratch / name) for name in jobs}
    assert set(listing.clashes) == {"twice", "@a"}
    assert "twice.Toml and twice.toml" in listing.clashes["twice"]
    assert listing.ignored == [str(scratch / name) for name in ("a.yaml", "old")]
    assert scan(scratch / "missing") == ({}, {}, [], {}, {}, set())


def test_jobs_past_the_limit_are_refused(home, monkeypatch):
    monkeypatch.setattr(folder, "MAX_JOBS", 2)
    for name in "abc":
        home.write_job(name)
    listing = scan(home.instance.jobs)
    assert (list(listing.files), list(listing.clashes)) == (["a", "b"], ["c"])


@pytest.mark.parametrize("name", [*BAD_NAMES, "", "../a", ".a"], ids=ascii)
def test_bad_names(home, name):
    assert job_name(f"{name}.toml") is None
    with pytest.raises(ScheddError, match="name"):
        write_job(home.instance, name, {"command": "a"})
    assert [path.name for path in home.path.rglob("*")] == ["jobs.d"]


def test_find_and_remove(home):
    (path := home.instance.jobs / "backup.TOML").touch()
    assert find_job(home.instance, "backup") == path
    with pytest.raises(ScheddError, match='Did you mean "backup"'):
        find_job(home.instance, "bakcup")
    home.write_settings()
    with pytest.raises(ScheddError, match="no job"):
        remove_job(home.instance, "../schedd")
    with pytest.raises(JobExists):
        write_job(home.instance, "backup", {"command": "a"})
    remove_job(home.instance, "backup")
    assert not path.exists()


def test_rendering_keeps_every_value():
    rows = [{"long": "x" * 200, "more": {"a": 1}}] * 2
    for data in ({"a": {"b": {}}, "c d": 1, "rows": rows, "e": [1]}, {}, rows, "a"):
        table = {"data": data, "env": {"user": "a\n'\"", "b.c": ""}, "command": ["a", "b"]}
        assert tomllib.loads(render_job(table)) == table


def test_a_key_can_be_appended_to_a_written_file():
    text = render_job({"env": {"A": "b"}, "data": {"a": 1}}) + 'user = "web"'
    assert tomllib.loads(text)["user"] == "web"


def test_a_refused_write_leaves_the_old_file(home):
    path = write_job(home.instance, "a", {"command": "old"})
    for keys in ({"nice": 99}, {"data": [None]}, {"stdin": "x" * 2**20}):
        with pytest.raises(ScheddError):
            write_job(home.instance, "a", {"command": "new", **keys}, replace=True)
    assert os.listdir(path.parent) == ["a.toml"]
    assert path.read_text() == 'command = "old"\n'


def test_of_racing_writers_one_wins(home):
    def write(number):
        try:
            return write_job(home.instance, "a", {"command": str(number)}) and number
        except JobExists:
            return None

    with ThreadPoolExecutor(8) as pool:
        [winner] = filter(None, pool.map(write, range(1, 33)))
    assert (home.instance.jobs / "a.toml").read_text() == f'command = "{winner}"\n'


def test_modes_under_a_loose_umask(scratch):
    os.umask(0)
    instance = at_home(scratch / "new/home")
    assert write_job(instance, "a", {"command": "a"}).stat().st_mode & 0o777 == 0o644
    path = write_job(instance, "b", {"command": "a", "env": {"A": "b"}})
    assert path.stat().st_mode & 0o777 == 0o600
    write_job(instance, "b", {"command": "b"}, replace=True)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("replace", [False, True])
def test_a_watcher_sees_the_file_finished(home, replace):
    with INotify() as watcher:
        watcher.add_watch(home.instance.jobs, flags.CLOSE_WRITE | flags.MOVED_TO)
        write_job(home.instance, "a", {"command": "a"}, replace=replace)
        assert "a.toml" in [event.name for event in watcher.read(0)]


@pytest.mark.parametrize(
    ("keys", "mode"),
    [
        ({"retries": 2}, 0o644),
        ({"env": {"TOKEN": "x"}}, 0o600),
        ({"ping": "https://example.org/token"}, 0o600),
        ({"steps": {"load": {"env": {"TOKEN": "x"}}}}, 0o600),
    ],
)
def test_a_file_is_private_if_one_instance_may_hold_a_password(home, keys, mode):
    table = {"instances": {"a": {}, "b": keys}, "steps": {"load": {"command": "true"}}}
    assert write_job(home.instance, "sync", table).stat().st_mode & 0o777 == mode
