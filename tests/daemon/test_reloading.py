"""Changes to jobs.d take effect with no command."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.daemon.helpers import NOBODY, catch_up, changes, error_of, expect, in_force, source
from tests.support import SCHEDD, lines_of, need, need_root, until


@pytest.fixture
def jobs(home):
    return home.instance.jobs


def test_add_edit_rename_and_remove(home, jobs):
    home.start()
    (jobs / "a.toml").write_text(source("one"))
    expect(home, a="one")
    (jobs / "a.toml").write_text(source("two"))
    expect(home, a="two")
    (jobs / "a.toml").rename(jobs / "b.TOML")
    expect(home, b="two")
    (jobs / "b.TOML").rename(jobs / "b.toml.disabled")
    expect(home)
    os.link(jobs / "b.toml.disabled", jobs / "日報 c.toml")
    expect(home, **{"日報 c": "two"})
    (jobs / "日報 c.toml").unlink()
    expect(home)


def test_slots_follow_the_file(home):
    home.start()
    out = home.path / "out"
    for word in ("one", "two"):
        path = home.write_job("a", command=f"echo {word} >>{out}", schedule="every 1s")
        until(lambda word=word: word in lines_of(out))
    assert lines_of(out) == sorted(lines_of(out))
    path.unlink()
    expect(home)
    until(lambda: not home.runs("a", "claimed", "running"))
    before = home.runs("a")
    home.write_job("clock", command="true", schedule="every 1s")
    home.wait_for("clock", count=2)
    assert home.runs("a") == before


def as_vim(path, text):
    path.with_name("4913").touch()
    path.with_name("4913").unlink()
    backup = path.rename(f"{path}~")
    path.write_text(text)
    backup.unlink()


def as_sed(path, text):
    path.with_name("sedX4f9a").write_text(text)
    path.with_name("sedX4f9a").rename(path)


def as_install(path, text):
    path.unlink()
    path.write_text(text)
    path.chmod(0o644)


def as_nano(path, text):
    path.write_text(text)


def test_a_save_is_one_change_however_the_editor_does_it(home):
    home.write_settings(defaults={"nice": 3})
    path = home.write_job("a", command="old")
    home.start()
    ways = [as_vim, as_sed, as_install, as_nano]
    for save in ways:
        save(home.instance.settings_file, "[defaults]\nnice = 3\n")
        save(path, source(save.__name__))
        expect(home, a=save.__name__)
    catch_up(home)
    home.stop()
    told = [event for job, event in changes(home) if job == "a"]
    assert told == ["job added", *["job changed"] * len(ways)]


@pytest.mark.parametrize("old", [{}, {"a": "old"}], ids=["new", "edited"])
def test_half_a_file_is_never_read(home, jobs, old):
    for name, command in old.items():
        home.write_job(name, command=command)
    home.start()
    with (jobs / "a.toml").open("w") as file:
        print(source("new"), file=file, flush=True)  # good as it is, but it lacks its user
        os.chmod(file.name, 0o644)
        catch_up(home)
        home.ask("reload")
        home.stop()
        home.start()
        assert in_force(home) == old
        file.write("nice = 5\n")
    expect(home, a="new")
    assert in_force(home, "nice") == {"a": 5}


def test_leftovers_are_no_jobs(home, jobs):
    home.write_job("a", command="real")
    home.start()
    names = ["a.toml~", ".a.toml", "#a.toml#", ".a.toml.swp", "a.toml.dpkg-old", "a.toml.rpmnew"]
    for name in (*names, "README"):
        (jobs / name).write_text(source("leftover"))
    (jobs / ".#a.toml").symlink_to("root@host.1234")  # the lock of Emacs
    catch_up(home)
    assert home.definitions().keys() == {"a"}
    report = home.ask("reload")
    assert (report["jobs"], report["broken"], in_force(home)) == (1, {}, {"a": "real"})


def test_files_that_clash_or_have_a_refused_name(home, jobs):
    home.write_job("a", command="lower")
    home.start()
    (jobs / "a.Toml").write_text(source("upper"))
    assert "a.Toml and a.toml define the same job" in until(lambda: error_of(home, "a"))
    assert in_force(home) == {"a": "lower"}
    (jobs / "a.toml").unlink()
    expect(home, a="upper")
    assert not error_of(home, "a")

    odd = [jobs / name for name in ("@notify.toml", "new\nline.toml", os.fsdecode(b"\xe9.toml"))]
    for path in odd:
        path.write_text(source("odd"))
    until(lambda: len(home.definitions()) == 4)
    assert in_force(home) == {"a": "upper"}
    for path in odd:
        path.unlink()
    until(lambda: home.definitions().keys() == {"a"})


def test_what_is_no_regular_file_holds_nothing_up(home, jobs):
    home.start()
    os.mkfifo(jobs / "pipe.toml")
    (jobs / "folder.toml").mkdir()
    (jobs / "loop.toml").symlink_to("loop.toml")
    (jobs / "dangling.toml").symlink_to("nowhere")
    home.write_job("a", command="good")
    until(lambda: sum(bool(job.error) for job in home.definitions().values()) == 4)
    expect(home, a="good")


def swap(link, target):
    link.with_name(".new").symlink_to(target)
    link.with_name(".new").rename(link)


def release(folder, **commands):
    folder.mkdir(parents=True)
    for name, command in commands.items():
        (folder / f"{name}.toml").write_text(source(command))
    return folder


def test_a_linked_file_and_all_that_leads_to_it(home, jobs, scratch):
    first = release(scratch / "app/1", a="one") / "a.toml"
    (scratch / "current").symlink_to("app/1")
    home.start()
    (jobs / "a.toml").symlink_to("../../current/a.toml")
    expect(home, a="one")
    for save in (as_nano, as_sed, as_vim, as_install):
        save(first, source(save.__name__))
        expect(home, a=save.__name__)
    swap(scratch / "current", release(scratch / "app/2", a="two"))
    expect(home, a="two")
    shutil.rmtree(scratch / "app")
    assert "link to a file that does not exist" in until(lambda: error_of(home, "a"))
    assert in_force(home) == {"a": "two"}
    release(scratch / "app/2", a="back")
    expect(home, a="back")
    swap(jobs / "a.toml", release(scratch / "other", a="other") / "a.toml")
    expect(home, a="other")
    (jobs / "a.toml").unlink()
    expect(home)


def test_the_folder_swapped_missing_and_back(home, jobs, scratch):
    jobs.rmdir()
    jobs.symlink_to(scratch / "current")
    home.start()
    (scratch / "current").symlink_to(release(scratch / "1", a="one", b="same", c="gone"))
    expect(home, a="one", b="same", c="gone")
    swap(scratch / "current", release(scratch / "2", a="two", b="same", d="new"))
    expect(home, a="two", b="same", d="new")
    (scratch / "1/e.toml").write_text(source("in the old release"))
    (scratch / "2/d.toml").unlink()
    expect(home, a="two", b="same")
    third = release(scratch / "3", a="three", b="same")
    jobs.unlink()
    third.rename(jobs)
    expect(home, a="three", b="same")
    home.stop()
    assert [event for job, event in changes(home) if job == "b"] == ["job added"]

    home.start()
    shutil.rmtree(jobs)
    expect(home)
    release(jobs, a="four")
    expect(home, a="four")


def test_an_unreadable_folder_removes_no_job(home, jobs):
    home.write_job("a", command="kept")
    home.start()
    home.stop()
    aside = jobs.rename(home.path / "aside")
    jobs.touch()
    home.start()
    assert home.ask("status")["faults"] == [f"cannot read {jobs}: Not a directory"]
    assert in_force(home) == {"a": "kept"}
    jobs.unlink()
    aside.rename(jobs)
    until(lambda: not home.ask("status")["faults"])


@pytest.mark.parametrize(
    ("where", "mode"),
    [("jobs.d/a.toml", 0o646), ("jobs.d", 0o757), ("jobs.d", 0o1777), (".", 0o777)],
)
def test_what_others_could_write_is_refused_until_it_is_mended(home, jobs, where, mode):
    path = home.write_job("a", command="old")
    home.start()
    (home.path / where).chmod(mode)
    path.write_text(source("new"))
    assert f"chmod go-w {home.path / where}" in until(lambda: error_of(home, "a"))
    assert in_force(home) == {"a": "old"}
    (home.path / where).chmod(mode & 0o755)
    expect(home, a="new")


def test_a_file_of_another_user_is_refused(home, jobs):
    need_root()
    os.chown(home.write_job("a", command="theirs"), NOBODY, -1)
    home.start()
    assert "chown root" in error_of(home, "a")
    assert in_force(home) == {}
    os.chown(jobs / "a.toml", 0, -1)
    expect(home, a="theirs")


def test_the_last_good_version_holds_unless_it_is_switched_off(home):
    path = home.write_job("a", command="true", schedule="every 1s")
    home.start()
    path.write_text(source("false", schedule="every 1s", timout="1s"))
    home.told("broken: a.toml")
    assert "timeout" in error_of(home, "a")
    home.stop(signal.SIGKILL)
    home.instance.daemon_log.unlink()
    home.start()
    assert until(lambda: home.events("job file is broken"))[0]["job"] == "a"
    home.wait_for("a", "succeeded", count=len(home.runs("a", "succeeded")) + 1)
    assert not home.runs("a", "failed")

    path.write_text('enabled = false\ncommand = "unclosed')
    until(lambda: in_force(home, "enabled") == {"a": False})
    home.stop()
    home.start()
    assert home.rows("SELECT next_slot FROM job_states WHERE name = 'a'") == [(None,)]
    path.write_text(source("exit 3", schedule="every 1s"))
    assert home.wait_for("a", "failed")[0].exit_code == 3
    assert not error_of(home, "a")


def test_changes_while_the_daemon_is_down_and_only_those(home, jobs):
    rich = {"schedule": ["@daily"], "rate_limit": "3/s", "env": {"A": "b"}, "data": {"a": [1.5]}}
    for name in "abc":
        home.write_job(name, command=[name], start_at="2020-01-01", **rich)
    home.start()
    home.stop()
    home.instance.daemon_log.unlink()
    home.write_job("b", command="edited")
    (jobs / "c.toml").rename(jobs / "d.toml")
    home.start()
    assert in_force(home) == {"a": ["a"], "b": "edited", "d": ["c"]}
    assert home.ask("reload")["changed"] == []
    home.stop()
    assert sorted(changes(home)) == [("b", "job changed"), ("c", "job removed"), ("d", "job added")]


def test_reload_and_sighup_find_what_no_event_tells_of(home, jobs, scratch):
    other_name = release(scratch / "elsewhere", a="one") / "a.toml"
    os.link(other_name, jobs / "a.toml")
    home.start()
    other_name.write_text(source("two"))
    assert home.ask("reload")["changed"] == ["a"]
    other_name.write_text(source("three"))
    home.daemon.send_signal(signal.SIGHUP)
    expect(home, a="three")


def test_a_request_finds_a_file_written_just_before(home):
    home.start()
    for number in range(20):
        home.write_job("a", command=f"exit {number}")
        assert home.result(home.ask("trigger", job="a"))["exit_code"] == number


def test_more_changes_than_the_kernel_can_queue(home, jobs):
    home.write_job("gone", command="true")
    home.start()
    home.daemon.send_signal(signal.SIGSTOP)
    noise = [jobs / ".a", jobs / ".b"]
    with open("/proc/sys/fs/inotify/max_queued_events") as most:
        for count in range(min(int(most.read()), 100_000) + 10):
            noise[count % 2].touch()
    (jobs / "gone.toml").rename(jobs / "new.toml")
    home.daemon.send_signal(signal.SIGCONT)
    expect(home, new="true")


@pytest.mark.parametrize("limit", ["watches", "instances"])
def test_without_inotify_it_polls(home, limit):
    need_root()
    # The limit is that of a new user namespace, and binds only this daemon.
    script = f'echo 0 >/proc/sys/user/max_inotify_{limit} && exec "$@"'
    limited = ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"]
    need(subprocess.run([*limited, "true"]).returncode == 0, "allow user namespaces")
    home.start([*limited, *SCHEDD])
    path = home.write_job("a", command="one")
    expect(home, a="one")
    path.write_text(source("other"))
    expect(home, a="other")
    path.unlink()
    expect(home)
