"""The `django` key, and the job that sweeps the outbox."""

import pytest

from schedd.config.job_file import build_jobs
from schedd.config.problems import ConfigError
from tests.config.test_keys import NO_SETTINGS


def build(**table):
    return build_jobs(
        "shop", "/etc/jobs.d/shop.toml", {"django": "a.settings", **table}, NO_SETTINGS
    )


def test_alone_it_serves_tasks_and_defines_a_sweeper_with_the_same_surroundings():
    job, sweeper = build(user="web", workdir="/srv", env={"A": "1"}, lock="db", rate_limit="1/h")
    assert (job.worker, job.enqueue_users, job.schedule) == ("warm", ["web"], [])
    assert (sweeper.name, sweeper.timetable.interval) == ("shop:outbox", 60)
    for key in ("django", "user", "workdir", "env"):
        assert getattr(sweeper, key) == getattr(job, key)
    assert (sweeper.lock, sweeper.rate_limit, sweeper.worker) == (None, None, "fresh")


@pytest.mark.parametrize("keys", [{"outbox_every": 0}, {"command": "x"}, {"entrypoint": "a:b"}])
def test_no_sweeper(keys):
    assert [job.name for job in build(**keys)] == ["shop"]


@pytest.mark.parametrize("every", ["1ms", "90s", "7m", "25h", "1000d"])
def test_any_interval_will_do(every):
    assert build(outbox_every=every)[1].timetable.interval


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"django": "shop/settings.py"}, "expected a settings module"),
        ({"django": "settings.py"}, 'no ".py"'),
        ({"django": True}, "expected a settings module"),
        ({"schedule": "daily"}, "there is nothing to run"),
        ({"command": "x", "outbox_every": "1m"}, "outbox_every: only a job with django"),
        ({"env": {"DJANGO_SETTINGS_MODULE": "b"}}, "django sets it"),
    ],
)
def test_mistakes(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        build(**keys)


def test_the_sweeper_can_be_named_with_the_daemon_down(home):
    home.write_job("shop", django="a.settings")
    home.run("check")
    assert "shop:outbox" in home.run("list").stdout
    home.run("pause", "shop:outbox")
    assert "a.settings" in home.run("run-once", "shop:outbox", "--dry-run").stdout
