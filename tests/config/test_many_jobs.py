"""Sub-folders with defaults, and instances, as the loader makes jobs of them."""

import codecs
import os

import pytest

from schedd.cli.check import _paths_of, examine
from schedd.config import folder, instances, relations, search
from schedd.config.followers import has_followers
from schedd.config.loader import Loader
from schedd.config.settings import load_settings
from schedd.config.write import remove_job, write_job
from schedd.errors import ScheddError
from tests.support import write_tree

RUN = 'command = "true"\n'
STEPS = '[steps.list]\ncommand = "a"\n[steps.load]\nfor_each = "list"\ncommand = "b"\n'


@pytest.fixture
def follow(home):
    """Write files into jobs.d, and have one loader follow them."""
    loader = Loader()

    def follow(files):
        write_tree(home.instance.jobs, files)
        loader.before.clear()
        follow.now += 1
        jobs, settings = str(home.instance.jobs), load_settings(home.instance)
        loader.load_folder(jobs, settings, follow.now, all_=False)
        loader.settle(follow.now)
        return loader

    follow.now = 0
    return follow


def findings(home, *paths):
    found = examine(home.instance, [*map(str, paths)], on_host=False).findings
    return [f"{it.file}: {it.message}".replace(f"{home.instance.jobs}/", "") for it in found]


def test_only_folders_with_defaults_count_at_each_level(home, follow):
    marks = dict.fromkeys(["a/_defaults.toml", "a/b/_defaults.toml", "old/c/_defaults.toml"], "")
    files = dict.fromkeys(["x.toml", "a/x.toml", "a/b/x.toml", "a/old/x.toml", "old/c/x.toml"], RUN)
    write_tree(home.instance.jobs, marks | files | {"@b/_defaults.toml": "", "@b/x.toml": RUN})
    (home.instance.jobs / "a/b/up").symlink_to("..")
    (home.instance.jobs / "linked").symlink_to("a/b")
    loader = follow({})
    assert {"x", "a/x", "a/b/x", "linked/x"} <= loader.jobs.keys()
    assert not [name for name in loader.jobs if "old" in name or name.startswith("a/b/up")]
    assert all(folder.files_of(home.instance, name) for name in loader.jobs)
    for name in ("a/old/x", "old/c/x", "a/b/up/x", "a/_defaults", "a/../x", "@b/x"):
        assert not folder.files_of(home.instance, name)
    said = "\n".join(findings(home))
    assert "a/old: ignored: a sub-folder is read only if it holds _defaults.toml" in said
    assert "a/b/up: ignored: it leads back" in said
    assert '@b/_defaults.toml: a job\'s name cannot start with "@": rename the folder' in said


def test_the_nearest_default_wins_and_its_paths_start_at_its_own_folder(home, follow):
    home.write_settings(defaults={"nice": 1, "timeout": "1m", "env": {"A": "0", "S": "0"}})
    jobs = follow(
        {
            "a/_defaults.toml": 'workdir = "app"\nretries = 1\nenv = {A = "1", B = "1"}\n'
            'secrets.S = "token"\nconcurrency = 3\ntimezone = "Asia/Tokyo"',
            "a/b/_defaults.toml": 'retries = 2\ntimeout = false\nenv.B = "2"',
            "a/b/x.toml": RUN + 'env.C = "3"\nenv_file = "own.env"',
            "a/b/etl.toml": "retries = 4\n" + STEPS,
            "y.toml": RUN,
        }
    ).jobs
    job, root = jobs["a/b/x"], home.instance.jobs
    assert (job.nice, job.retries, job.timeout) == (1, 2, None)
    assert (job.env, job.secrets) == ({"A": "1", "B": "2", "C": "3"}, {"S": f"{root}/a/token"})
    assert (job.workdir, job.env_file) == (f"{root}/a/app", [f"{root}/a/b/own.env"])
    head, step = jobs["a/b/etl"], jobs["a/b/etl:load"]
    assert (head.concurrency, head.timezone, head.workdir) == (3, "Asia/Tokyo", None)
    assert (step.retries, step.workdir, step.for_each) == (4, job.workdir, "a/b/etl:list")
    assert (jobs["y"].timeout, jobs["y"].retries) == (60, 0)


@pytest.mark.parametrize(
    ("text", "mode", "said"),
    [
        ("user = ", 0o644, "line 1"),
        ('command = "a"', 0o644, "command: cannot be a folder's default"),
        ('notify = "nobody"', 0o644, "expected a name from [channels]"),
        ('[env]\nuser = "web"', 0o644, "Move it above the header"),
        ("nice = 2", 0o666, "not trusted"),
    ],
)
def test_below_broken_defaults_the_last_good_versions_go_on(home, follow, text, mode, said):
    follow({"a/_defaults.toml": "nice = 1", "a/x.toml": RUN, "a/off.toml": RUN, "y.toml": RUN})
    write_tree(home.instance.jobs, {"a/_defaults.toml": text})
    (home.instance.jobs / "a/_defaults.toml").chmod(mode)
    loader = follow({"a/new.toml": RUN, "a/off.toml": RUN + "enabled = false"})
    assert loader.errors.keys() == {"a/x", "a/new", "a/off"}
    assert loader.errors["a/x"].startswith(f"{home.instance.jobs}/a/_defaults.toml: ")
    states = {name: (job.nice, job.enabled) for name, job in loader.jobs.items()}
    assert states == {"a/x": (1, True), "a/off": (1, False), "y": (0, True)}
    (finding,) = findings(home)
    assert finding.startswith("a/_defaults.toml: ")
    assert said in finding


def test_broken_defaults_can_still_switch_a_folder_off(follow):
    follow({"a/_defaults.toml": "", "a/x.toml": RUN, "a/on.toml": RUN + "enabled = true"})
    jobs = follow({"a/_defaults.toml": "enabled = false\nuser = "}).jobs
    assert (jobs["a/x"].enabled, jobs["a/on"].enabled) == (False, True)


def test_defaults_at_the_top_are_refused_unless_they_are_a_job(follow):
    assert "use [defaults] in schedd.toml" in follow({"_defaults.toml": ""}).errors["_defaults"]
    assert list(follow({"_defaults.toml": RUN}).jobs) == ["_defaults"]


def test_one_edit_reads_only_its_files_and_changes_only_its_jobs(follow):
    files = {"a/_defaults.toml": "", "a/x.toml": RUN, "a/own.toml": RUN + "nice = 5", "y.toml": RUN}
    follow(files | {"s.toml": RUN + 'instances = "names"', "names": "p\nq\n"})
    assert not follow({}).before
    assert follow({"a/_defaults.toml": "nice = 1"}).before.keys() == {"a/x", "a/own"}
    loader = follow({"names": "q\nr\ns\n"})
    assert loader.before.keys() == {"s@p", "s@q", "s@r", "s@s"}
    since = {name: each.since for name, each in loader.definitions.items()}
    assert since == {"a/x": 3, "a/own": 1, "y": 1, "s@q": 1, "s@r": 4, "s@s": 4}


def test_a_file_that_was_stored_in_part_is_read_again(home, follow):
    path = str(home.instance.jobs / "s.toml")
    old = [*follow({"s.toml": RUN + 'instances = ["a", "b"]'}).definitions.values()]
    new = [*follow({"s.toml": RUN + 'instances = ["a", "b"]\nnice = 1'}).definitions.values()]
    assert Loader(new).is_current("s", path, {})
    assert not Loader(new[:1]).is_current("s", path, {})
    assert not Loader([new[0], old[1]]).is_current("s", path, {})


def test_an_instances_keys_go_over_the_files(follow):
    jobs = follow(
        {
            "s.toml": RUN + 'env = {A = "1", B = "1", S = "1"}\ndata = {x = 1}\nnice = 1\n'
            '[instances.a]\n[instances."b.c"]\nenv.B = "2"\nsecrets.S = "/s"\ndata.y = 2\n'
            'schedule = "@daily"\nenabled = false',
            "etl.toml": "instances.a = {}\ninstances.b.steps.load.retries = 2\n" + STEPS,
        }
    ).jobs
    plain, own = jobs["s@a"], jobs["s@b.c"]
    assert (plain.instance, plain.env["B"], plain.schedule, plain.enabled) == ("a", "1", [], True)
    assert (own.env, own.secrets, own.nice) == ({"A": "1", "B": "2"}, {"S": "/s"}, 1)
    assert (own.data, own.schedule, own.enabled) == ('{"x":1,"y":2}', ["@daily"], False)
    assert jobs["etl@b"].steps == ["etl@b:list", "etl@b:load"]
    load = jobs["etl@b:load"]
    assert (load.step_of, load.for_each, load.depends_on) == ("etl@b", "etl@b:list", ["etl@b:list"])
    assert (load.instance, load.retries, jobs["etl@a:load"].retries) == ("b", 2, 0)
    assert not jobs.keys() & {"s", "etl"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('instances = ["../x"]', 'instances: "../x": an instance\'s name cannot hold "/"'),
        ('instances = ["a:b"]', 'cannot hold ":"'),
        ('instances = [".."]', 'cannot start with "."'),
        ('instances = [""]', "cannot be empty"),
        ('instances = ["a\\u200bb"]', "zero width space (U+200B)"),
        (f'instances = ["{"é" * 120}"]', "at most 240 bytes"),
        ("instances = [1.5]", "expected a name in quotes"),
        ("instances = []", "there are none"),
        ("instances = 3", "expected a list of names"),
        ('[[instances]]\nname = "a"', "[instances.a]"),
        ('[instances]\na = {}\nuser = "web"', "instances.user: move this key above"),
        ("[instances.a.com]\nnice = 1", 'needs quotes: [instances."a.com"]'),
        ('[instances.a.env]\nuser = "web"', 'instance "a": env.user: a job key below'),
        ("[instances.a]\n[instances.b]\nnice = 99", 's.toml: instance "b": nice = 99'),
        ('nice = 99\ninstances = ["a", "b"]', "s.toml: nice = 99"),
        ('env.SCHEDD_INSTANCE = "x"\ninstances = ["a"]', "schedd sets this variable"),
        ('instances = "missing.txt"', "missing.txt: cannot be read: No such file"),
        ('[env]\ninstances = "names"', "Move it above the header"),
    ],
)
def test_mistakes_name_the_file_and_the_instance(home, follow, text, said):
    assert not follow({"s.toml": RUN + text}).jobs
    assert said in "\n".join(findings(home))


@pytest.mark.parametrize(
    "content",
    [
        b"a\nb c\n7",
        codecs.BOM_UTF8 + b"a\r\nb c\r\n7\r\n",
        b"a\rb c\r7\r",
        b"# customers\n\n  a \t\nb c  # late\n7\na\n\n",
        b"a\n" + codecs.BOM_UTF8 + b"b c\xc2\xa0\n7\n",
    ],
)
def test_a_file_of_names_is_read_however_it_was_saved(home, follow, content):
    loader = follow({"s.toml": RUN + 'instances = "names.txt"', "names.txt": content})
    assert list(loader.jobs) == ["s@a", "s@b c", "s@7"]
    assert not findings(home)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a\nb".encode("utf-16"), "UTF-16"),
        ("a\nb".encode("utf-16-le"), "UTF-16"),
        (b"a\ncaf\xe9", "line 2 is not UTF-8"),
        (b"a, b", "line 1: "),
        (b'a\n"b"', "line 2: "),
        (b"a\tb", "one name a line"),
        (b"- a", 'cannot start with "-"'),
        (b"# none\n", "it has no names"),
        (b"a\nb\nc\nd", "more than 3 jobs"),
    ],
)
def test_a_bad_file_of_names_removes_no_job(home, follow, monkeypatch, content, said):
    monkeypatch.setattr(instances, "MAX_JOBS_A_FILE", 3)
    follow({"s.toml": RUN + 'instances = "names.txt"', "names.txt": "old"})
    loader = follow({"names.txt": content})
    assert list(loader.jobs) == ["s@old"]
    assert loader.errors["s@old"].startswith(f"{home.instance.jobs}/names.txt: ")
    assert said in loader.errors["s@old"]


def test_a_file_of_names_is_held_to_the_rules_for_a_job_file(home, follow, scratch):
    write_tree(scratch, {"lists/names": "a"})
    follow({"s.toml": RUN + f'instances = "{scratch}/lists/names"'})
    for path, mode in ((scratch / "lists/names", 0o646), (scratch / "lists", 0o1777)):
        before = path.stat().st_mode
        path.chmod(mode)
        assert "not trusted" in follow({}).errors["s@a"]
        path.chmod(before)
        assert not follow({}).errors
    (scratch / "lists/names").unlink()
    os.mkfifo(scratch / "lists/names", 0o644)
    assert "expected a regular file" in follow({}).errors["s@a"]


def test_a_file_keeps_its_name_from_an_instance(home, follow):
    files = {"a/_defaults.toml": "", "a/s.toml": RUN + 'instances = ["p", "q"]'}
    follow(files)
    loader = follow({"a/s@p.toml": 'command = "own"'})
    assert (loader.jobs["a/s@p"].command, loader.jobs["a/s@q"].command) == ("own", "true")
    assert 'the name "a/s@p" belongs to s@p.toml' in loader.errors["a/s@q"]
    assert "belongs to s@p.toml" in findings(home)[0]
    remove_job(home.instance, "a/s@p")
    assert follow({}).jobs["a/s@p"].instance == "p"


def test_a_parent_is_the_nearest_job_of_its_name(follow):
    def after(parent):
        return RUN + f'depends_on = "{parent}"\n'

    plain = dict.fromkeys(["top.toml", "both.toml", "a/both.toml", "a/up.toml", "c/x.toml"], RUN)
    marks = {f"{name}/_defaults.toml": "" for name in ("a", "a/b", "c")}
    meant = {"top": "top", "both": "a/both", "/both": "both", "up": "a/up", "c/x": "c/x"}
    children = {f"a/b/{n}.toml": after(typed) for n, typed in enumerate(meant)}
    loader = follow(plain | marks | children | {"c/top.toml": after("top")})
    assert [loader.jobs[f"a/b/{n}"].depends_on[0] for n in range(5)] == [*meant.values()]
    assert loader.jobs["c/top"].depends_on == ["top"]
    assert not loader.conflicts
    follow({"a/b/top.toml": RUN, "a/b/both.toml": "broken", "a/b/pinned.toml": after("./up")})
    assert loader.jobs["a/b/0"].depends_on == ["a/b/top"]
    assert loader.conflicts.keys() == {"a/b/1", "a/b/pinned"}
    assert Loader(loader.definitions.values()).jobs == loader.jobs


def test_an_instance_follows_its_like_and_a_plain_job_follows_them_all(home, follow):
    loader = follow(
        {
            "names": "p\nq",
            "etl.toml": 'instances = "names"\n' + STEPS,
            "base.toml": RUN,
            "mail.toml": RUN + 'instances = ["p", "r"]\ndepends_on = "base"\nfor_each = "etl:list"',
            "all.toml": RUN + 'depends_on = "etl"',
            "loop.toml": RUN + 'instances = ["p"]\ndepends_on = "loop"',
        }
    )
    jobs = loader.jobs
    assert (jobs["mail@p"].depends_on, jobs["mail@p"].for_each) == (
        ["base", "etl@p:list"],
        "etl@p:list",
    )
    assert jobs["all"].depends_on == ["etl@p", "etl@q"]
    assert "cycle" in loader.conflicts["loop@p"]
    assert 'mail.toml: instance "r": depends_on = "etl@r:list": there is no such' in "".join(
        findings(home)
    )
    assert has_followers(home.instance, jobs["etl@q"], load_settings(home.instance))
    assert not has_followers(home.instance, jobs["mail@p"], load_settings(home.instance))
    follow({"names": "q\nr"})
    assert jobs["all"].depends_on == ["etl@q", "etl@r"]
    assert loader.conflicts.keys() == {"mail@p", "loop@p"}


def test_a_job_cannot_follow_too_many_instances(follow, monkeypatch):
    monkeypatch.setattr(relations, "MAX_JOINED", 2)
    files = {"s.toml": RUN + 'instances = "names"', "all.toml": RUN + 'depends_on = "s"'}
    assert not follow(files | {"names": "p\nq"}).conflicts
    assert "3 jobs, and the limit is 2" in follow({"names": "p\nq\nr"}).conflicts["all"]


def test_files_are_written_and_removed_by_such_names(home, follow):
    follow({"a/_defaults.toml": "nice = 3"})
    path = write_job(home.instance, "a/s", {"command": "true", "instances": ["p"]})
    assert follow({}).jobs["a/s@p"].nice == 3
    with pytest.raises(ScheddError, match="is an instance"):
        write_job(home.instance, "a/s@p", {"command": "true"})
    with pytest.raises(ScheddError, match='remove all of "a/s"'):
        remove_job(home.instance, "a/s@p")
    with pytest.raises(ScheddError, match="pattern is allowed, 'a/s@\\*' means all"):
        search.find_job(home.instance, "a/s")
    for name in ("a/_defaults", "a/../x", "a//x"):
        with pytest.raises(ScheddError, match="name"):
            write_job(home.instance, name, {"command": "true"}, replace=True)
    assert remove_job(home.instance, "a/s") == path
    assert os.listdir(path.parent) == ["_defaults.toml"]


@pytest.mark.parametrize("part", ["", "jobs.d", "jobs.d/a", "jobs.d/a/x.toml"])
def test_a_checkout_is_checked_with_its_own_settings_whatever_its_modes(home, scratch, part):
    files = {
        "schedd.toml": '[channels.ops]\ncommand = "cat"',
        "pyproject.toml": "[project]",
        "jobs.d/top.toml": RUN,
        "jobs.d/a/_defaults.toml": 'user = "no-such-user"',
        "jobs.d/a/x.toml": RUN + 'instances = "../../names"\ndepends_on = "top"',
        "names": "p",
    }
    write_tree(scratch / "repo", files)
    (scratch / "repo/names").chmod(0o666)
    paths = _paths_of(home.instance, str(scratch / "repo" / part))
    survey = examine(home.instance, paths, on_host=False)
    assert not survey.findings
    assert {job.name: job.user for job in survey.jobs}["a/x@p"] == "no-such-user"
    assert ("ops" in survey.settings.channels) == (part in ("", "jobs.d"))
