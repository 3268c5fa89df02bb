"""The loader's model: files that define several jobs, and names with "/", ":" and "@"."""

import itertools
import random

import pytest

from schedd.config.folder import files_of
from schedd.config.job import Job
from schedd.config.loader import Loader, Reading, refusal
from schedd.config.names import name_problem
from schedd.config.problems import ConfigError


def path_of(file):
    return f"/jobs.d/{file}.toml"


def defining(file, jobs):
    """`jobs` maps names to a command, or to all their keys."""
    keys = {name: it if isinstance(it, dict) else {"command": it} for name, it in jobs.items()}
    return Reading(path_of(file), "1", [Job(name, path_of(file), keys[name]) for name in keys])


def load(loader, *readings, now=0):
    for reading in readings:
        loader.apply(reading, now)
    loader.settle(now)
    return {name: job.command for name, job in loader.jobs.items()}


def test_one_edit_adds_changes_and_removes_the_jobs_of_a_file():
    loader = Loader()
    load(loader, defining("etl", {"etl:a": "1", "etl:b": "1", "etl:c": "1"}), now=10)
    load(loader, defining("other", {"other": "1"}), now=10)
    edited = {"etl:a": "1", "etl:b": "2", "sync@eu": "1"}
    assert load(loader, defining("etl", edited), now=20) == edited | {"other": "1"}
    since = {name: each.since for name, each in loader.definitions.items()}
    assert since == {"etl:a": 10, "etl:b": 20, "sync@eu": 20, "other": 10}
    assert loader.file_of("sync@eu") == "etl"
    loader.remove("etl")
    assert list(loader.definitions) == list(loader.files) == list(loader.jobs) == ["other"]


def test_a_broken_file_keeps_all_its_jobs_through_a_restart_and_can_switch_them_off():
    loader, jobs = Loader(), {"etl:a": "1", "etl:b": "1"}
    assert load(loader, defining("etl", jobs), refusal(path_of("etl"), "a typo")) == jobs
    loader = Loader(loader.definitions.values())
    assert loader.errors == dict.fromkeys(jobs, "/jobs.d/etl.toml: a typo")
    off = ConfigError(path_of("etl"), ["a typo"], disables=True)
    load(loader, Reading(path_of("etl"), error=off))
    assert [job.enabled for job in loader.jobs.values()] == [False, False]
    assert load(loader, defining("etl", {"etl:b": "2"})) == {"etl:b": "2"}
    assert not loader.errors


def test_a_file_that_never_loaded_is_listed_under_its_own_name_until_it_does():
    loader = Loader()
    assert load(loader, refusal(path_of("etl"), "a typo")) == {}
    assert list(loader.errors) == ["etl"]
    load(loader, defining("etl", {"etl:a": "1"}))
    assert list(loader.definitions) == ["etl:a"]


def test_a_job_moves_to_another_file_in_either_order():
    edits = [defining("a", {"a": "1"}), defining("b", {"b": "1", "x": "moved"})]
    for order in itertools.permutations(edits):
        loader = Loader()
        load(loader, defining("a", {"a": "1", "x": "1"}))
        load(loader, order[0])
        assert load(loader, order[1]) == {"a": "1", "b": "1", "x": "moved"}
        assert not loader.errors


def test_a_file_has_first_call_on_its_own_name():
    files = [
        defining("etl", {"etl:a": "step", "etl:b": "step"}),
        defining("etl:a", {"etl:a": "own"}),
    ]
    for order in itertools.permutations(files):
        loader = Loader()
        assert load(loader, *order)["etl:a"] == "own"
        (error,) = loader.errors.values()
        assert error.startswith('/jobs.d/etl.toml: the name "etl:a" belongs to etl:a.toml')
        loader.remove("etl:a")
        assert load(loader) == {"etl:a": "step", "etl:b": "step"}
        assert not loader.errors


def test_relations_hold_between_jobs_of_one_file_and_of_several():
    loader = Loader()
    steps = {"etl:a": {"depends_on": ["sync@eu"]}, "etl:b": {"depends_on": ["etl:a"]}}
    load(loader, defining("etl", steps))
    assert list(loader.conflicts) == ["etl:a"]
    assert "no such job" in loader.definitions["etl:a"].conflict
    load(loader, defining("sync", {"sync@eu": "1"}))
    assert not loader.conflicts
    assert loader.definitions["etl:a"].conflict is None


def test_whatever_the_edits_each_name_has_one_file_and_the_last_edit_settles_it():
    rng, names = random.Random(1), ["a", "b", "c", "a:x", "y@1"]
    for _ in range(300):
        loader = Loader()
        for _ in range(12):
            file = rng.choice(names[:4])
            jobs = {name: {"depends_on": rng.sample(names, 1)} for name in rng.sample(names, 2)}
            match rng.randrange(5):
                case 0:
                    loader.remove(file)
                case 1:
                    loader.apply(refusal(path_of(file), "a typo"), 0)
                case _:
                    loader.apply(defining(file, jobs), 0)
            loader.settle(0)
            listed = [(name, file) for file, names in loader.files.items() for name in names]
            assert sorted(listed) == sorted((n, loader.file_of(n)) for n in loader.definitions)
            restarted = Loader(loader.definitions.values())
            assert (restarted.jobs, restarted.errors) == (loader.jobs, loader.errors)
            assert restarted.conflicts == loader.conflicts
        expected = dict.fromkeys(names[:4], "1")
        assert load(loader, *(defining(name, {name: "1"}) for name in expected)) == expected
        assert not loader.errors


@pytest.mark.parametrize(
    "name", ["@notify", "/", "/jobs", "../x", "a/../../x", "a/..", "a/", "a//b", "a/@b", "a\0", ""]
)
def test_a_name_cannot_be_a_built_in_or_lead_a_log_astray(home, name):
    loader = Loader()
    assert load(loader, defining("file", {"good": "1", name: "1"})) == {}
    assert "a job's name cannot" in loader.errors["file"]
    log = home.instance.job_log(name)
    assert log.is_relative_to(home.instance.logs / "jobs")
    assert ".." not in log.parts


def test_no_two_names_share_a_log_or_make_a_folder_of_one(home):
    names = ["a", "a/b", "a.d", "a.d/b", "a.log", "a.log/b", "a.log.1/b", "a:b", "a@b", "a/b@c:d"]
    assert not any(map(name_problem, names))
    logs = {home.instance.job_log(name) for name in names}
    assert len(logs) == len(names)
    assert not logs & {folder for log in logs for folder in log.parents}


def test_a_name_reaches_no_file_in_a_folder_without_defaults(home):
    (home.instance.jobs / "sales").mkdir()
    home.write_job("sales/sync", command="true")
    assert files_of(home.instance, "sales/sync") == []
    assert "holds no _defaults.toml" in home.run("add", "sales/new", "true", status=1).stderr
