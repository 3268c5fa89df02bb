"""schedd.toml is as live as jobs.d."""

import time

import pytest

from schedd.errors import ScheddError
from tests.daemon.helpers import catch_up, changes, error_of, in_force
from tests.support import until


def test_defaults_come_change_break_and_go(home):
    def nice_becomes(value):
        until(lambda: set(in_force(home, "nice").values()) == {value}, f"nice = {value}")

    home.write_job("a", command="true")
    home.start()
    for value in (1, 2):
        path = home.write_settings(defaults={"nice": value})
        nice_becomes(value)
    path.write_text("[defaults]\nnice = 3\nnce = 4\n")
    home.told("broken: schedd.toml")
    home.stop()
    home.write_job("b", command="true")
    home.start()
    assert in_force(home, "nice") == {"a": 2, "b": 2}
    assert "nce" in home.ask("reload")["errors"][0]
    path.unlink()
    nice_becomes(None)
    assert home.ask("reload")["errors"] == []


def test_a_first_daemon_will_not_run_jobs_without_their_defaults(home):
    home.write_job("a", command=f"touch {home.path}/ran", schedule="@reboot")
    home.instance.settings_file.write_text("[defaults]\nuser = nobody\n")
    assert "schedd.toml: line 2" in home.run("daemon", status=1).stderr
    assert not (home.path / "ran").exists()


def test_events_while_the_file_is_being_replaced_do_not_drop_its_defaults(home):
    path = home.write_settings(defaults={"nice": 1})
    home.write_job("a", command="true")
    home.start()
    began = time.monotonic()
    aside = path.rename(home.path / "aside")
    for _ in range(5):
        home.instance.jobs.chmod(0o755)
        home.ask("status")
    aside.rename(path)
    was_quick = time.monotonic() - began < 0.3
    catch_up(home)
    home.stop()
    assert in_force(home, "nice") == {"a": 1}
    assert ("a", "job changed") not in changes(home) or not was_quick


def test_a_new_channel_mends_the_job_that_names_it(home):
    home.write_job("a", command="true", notify=["ops"])
    home.start()
    with pytest.raises(ScheddError, match=r"(?s)is broken.*ops"):
        home.ask("trigger", job="a")
    home.write_settings(channels={"ops": {"command": "true"}})
    until(lambda: not error_of(home, "a"))


@pytest.mark.parametrize(
    ("keys", "raised"), [({}, {"max_running": 2}), ({"lock": "x"}, {"locks": {"x": 2}})]
)
def test_a_raised_limit_starts_what_waited(home, keys, raised):
    home.write_settings(**({} if keys else {"max_running": 1}))
    for name in "ab":
        home.write_job(name, command=home.held_until("go"), **keys)
    home.start()
    for name in "ab":
        home.enqueue(name)
    home.wait_for("a", "running")
    assert home.runs("b", "waiting")
    home.write_settings(**raised)
    home.wait_for("b", "running")
