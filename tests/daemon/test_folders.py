"""Sub-folders, defaults and instances under a real daemon."""

import shutil
import signal

import pytest

from tests.daemon.helpers import catch_up, changes, error_of, in_force, source
from tests.hanging import dead_mount, private_mounts
from tests.support import lines_of, until, write_tree

pytestmark = pytest.mark.slow


def expect_nice(home, expected):
    until(lambda: in_force(home, "nice") == expected, expected)


def test_every_kind_of_change_to_a_folder_is_noticed(home, scratch):
    jobs, job = home.instance.jobs, source("true")
    write_tree(jobs, {"a/x.toml": job, "top.toml": source("true", nice=9)})
    home.start()
    top = {"top": 9}
    expect_nice(home, top)
    write_tree(jobs, {"a/_defaults.toml": "nice = 1"})
    expect_nice(home, top | {"a/x": 1})
    write_tree(jobs, {"a/b/_defaults.toml": "", "a/b/y.toml": job})
    expect_nice(home, top | {"a/x": 1, "a/b/y": 1})
    write_tree(jobs, {"a/b/y.toml": source("true", nice=2), "a/_defaults.toml": "nice = 3"})
    expect_nice(home, top | {"a/x": 3, "a/b/y": 2})
    (jobs / "a/b").chmod(0o777)
    until(lambda: "not trusted" in (error_of(home, "a/b/y") or ""))
    (jobs / "a/b").chmod(0o755)
    until(lambda: not error_of(home, "a/b/y"))
    (jobs / "a").rename(jobs / "c")
    expect_nice(home, top | {"c/x": 3, "c/b/y": 2})
    (jobs / "c/b/_defaults.toml").unlink()
    expect_nice(home, top | {"c/x": 3})
    shutil.rmtree(jobs / "c")
    expect_nice(home, top)
    for nice in (4, 5):  # a deploy that switches a link
        write_tree(scratch / f"v{nice}", {"_defaults.toml": f"nice = {nice}", "x.toml": job})
        (jobs / ".new").symlink_to(scratch / f"v{nice}")
        (jobs / ".new").rename(jobs / "team")
        expect_nice(home, top | {"team/x": nice})
    home.stop()
    write_tree(scratch / "v5", {"_defaults.toml": "nice = 6"})
    home.start()
    assert in_force(home, "nice") == top | {"team/x": 6}
    home.stop()
    assert [event for name, event in changes(home) if name == "top"] == ["job added"]


def test_instances_follow_their_file_of_names_and_each_other(home, scratch):
    out, names = scratch / "out", scratch / "lists/names.txt"
    say = f'echo "$SCHEDD_JOB $SCHEDD_INSTANCE $TEAM" | tee -a {out}'
    write_tree(scratch, {"lists/names.txt": "p\n"})
    write_tree(
        home.instance.jobs,
        {
            "a/_defaults.toml": 'env.TEAM = "sales"',
            "a/etl.toml": f'instances = "{names}"\n[steps.one]\n{source(say)}',
            "a/mail.toml": source(say, instances=str(names), depends_on="etl"),
        },
    )
    home.start()
    home.stop()
    home.start()  # which reads nothing, and must still watch the names
    with names.open("a") as file:
        file.write("q\n")
    until(lambda: "a/mail@q" in home.definitions())
    home.run("trigger", "a/etl@q", "--wait-flow")
    assert lines_of(out) == ["a/etl@q:one q sales", "a/mail@q q sales"]
    assert "q sales" in (home.instance.logs / "jobs/a.d/mail@q.log").read_text()
    assert "a/etl@q:one q sales" in home.run("logs", "a/etl@q").stdout
    assert "a/etl@p:one p sales" in home.run("run-once", "a/etl@p").stdout
    file = home.instance.jobs / "a/mail.toml"
    assert home.run("run-once", file, "--instance", "p").stdout == "a/mail@p p sales\n"
    assert "--instance: p, q" in home.run("run-once", file, status=1).stderr
    assert "'a/mail@*'" in home.run("trigger", "a/mail", status=1).stderr

    # A request sees an edit that was made just before it.
    write_tree(scratch, {"lists/names.txt": "q\nr\n"})
    write_tree(home.instance.jobs, {"a/_defaults.toml": 'env.TEAM = "ops"'})
    for name in "rq":
        home.result(home.ask("trigger", job=f"a/mail@{name}"))
        assert lines_of(out)[-1] == f"a/mail@{name} {name} ops"
    names.unlink()
    until(lambda: "names.txt: cannot be read" in (error_of(home, "a/mail@r") or ""))
    until(lambda: home.json("status")["counts"]["broken"] == 2, "one fault for each file")
    write_tree(scratch, {"lists/names.txt": "s\n"})
    until(lambda: in_force(home).keys() == {"a/etl@s", "a/etl@s:one", "a/mail@s"})


def test_thousands_of_instances_are_all_there_after_a_crash_while_they_are_stored(home):
    count = 3000
    home.start()
    names = "".join(f"customer-{n}\n" for n in range(count))
    files = {"names": names, "s.toml": source("true", instances="names", schedule="@yearly")}
    write_tree(home.instance.jobs, files)
    until(lambda: home.rows("SELECT 1 FROM definitions LIMIT 1"))
    home.stop(signal.SIGKILL)
    home.start()
    assert len(home.definitions()) == count
    write_tree(home.instance.jobs, {"names": names + "last\n"})
    until(lambda: home.rows("SELECT 1 FROM definitions WHERE name = 's@last'"))
    catch_up(home)
    assert not home.rows("SELECT 1 FROM past_definitions WHERE name LIKE 's@%'")


def test_a_dead_mount_behind_a_folder_or_a_file_of_names_stops_no_job(home, scratch):
    jobs = home.instance.jobs
    write_tree(scratch / "aside", {"a/_defaults.toml": "", "a/x.toml": source("true"), "n": "p"})
    home.write_job("s", command="true", instances="n")

    def link_to(folder):
        for name in ("a", "n"):
            (jobs / ".new").symlink_to(folder / name)
            (jobs / ".new").rename(jobs / name)

    link_to(scratch / "aside")
    with private_mounts():
        home.start()
        with dead_mount(scratch / "dead") as dead:
            link_to(dead)
            for name in ("a/x", "s@p"):
                until(lambda name=name: "does not answer" in (error_of(home, name) or ""), name)
                assert home.result(home.ask("trigger", job=name))["state"] == "succeeded"
        shutil.copytree(scratch / "aside", dead, dirs_exist_ok=True)
        until(lambda: not error_of(home, "a/x") and not error_of(home, "s@p"))
        assert in_force(home).keys() == {"a/x", "s@p"}


def test_each_instance_serves_the_tasks_of_its_file(home, scratch):
    code = 'import os, schedd\n@schedd.task(job="a/shop")\n'
    code += 'def who(): return os.environ["SCHEDD_INSTANCE"]'
    write_tree(scratch, {"shop.py": code})
    job = f'tasks = "shop"\nworkdir = "{scratch}"\ninstances = ["p", "q"]'
    write_tree(home.instance.jobs, {"a/_defaults.toml": "", "a/shop.toml": job})
    home.start()
    for name in "pq":
        call = '{"task": "shop.who"}'
        assert home.json("enqueue", f"a/shop@{name}", "--data", call, "--wait")["result"] == name
