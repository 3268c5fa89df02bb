import json
import os

import pytest

from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings


@pytest.fixture
def settings(home):
    def settings(text):
        home.instance.settings_file.write_text(text, encoding="utf-8")
        return load_settings(home.instance)

    return settings


def test_no_file_gives_the_defaults(home):
    found = load_settings(home.instance)
    assert (found.max_running, found.history_max_age) == (2000, 30 * 86400)
    assert (found.history_max_runs, found.channels, found.cluster) == (10_000, {}, None)


def test_everything_survives_storage(home, settings):
    found = settings("""\ufeffmax_running = "5"\r
        locks.db = 3
        [channels]
        chat = "slack://a/b"
        admin = "mail:root"
        pager = { command = ["page", "ops"] }
        hook = { url_file = "hook.url" }
        [cluster]
        sentinels = ["a:26379", "[::1]:26379"]
        sentinel_service = "main"
    """)
    stored = Settings(json.loads(json.dumps(found.values)))
    assert stored == found
    assert (stored.max_running, stored.locks) == (5, {"db": 3})
    assert {name: channel.values for name, channel in stored.channels.items()} == {
        "chat": {"url": "slack://a/b"},
        "admin": {"mail": "root"},
        "pager": {"command": ["page", "ops"]},
        "hook": {"url_file": f"{home.path}/hook.url"},
    }
    cluster = stored.cluster
    assert (cluster.name, cluster.lease, cluster.sentinels[1]) == ("schedd", 60, "[::1]:26379")


def test_a_job_overrides_defaults(settings, load):
    settings("""[defaults]
        timeout = "1h"
        retries = 2
        worker = "warm"
        env = { A = "default", B = "default", C = "default" }
        secrets.D = "/d"
    """)
    job = load('command = "a"\ntimeout = false\nenv = { B = "own", D = "own" }\nsecrets.C = "/c"')
    assert (job.timeout, job.retries, job.worker) == (None, 2, "fresh")
    assert (job.env, job.secrets) == ({"A": "default", "B": "own", "D": "own"}, {"C": "/c"})
    assert load('entrypoint = "a:b"').worker == "warm"


def test_only_shared_slots_have_the_same_seed_on_every_host(settings, load):
    alone = load('command = "a"')
    settings('cluster.url = "redis://localhost"')
    shared, everywhere = load('command = "a"'), load('command = "a"\nrun_on = "all"')
    assert (shared.shared, shared.seed) == (True, "job")
    assert not everywhere.shared
    assert alone.seed == everywhere.seed == f"job@{os.uname().nodename}"


def test_notify_names_a_channel(settings, load, refusal):
    settings('channels.pager = "mail:root"')
    assert load('command = "a"\nnotify = "pager"').notify == ["pager"]
    assert 'Did you mean "pager"?' in str(refusal('command = "a"\nnotify = "pagr"'))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_runing = 1", 'Did you mean "max_running"?'),
        ('timeout = "1h"', "under [defaults]"),
        ('defaults.command = "a"', "defaults.command: cannot be the same for all"),
        ("defaults.nice = 99", "defaults.nice = 99"),
        ('defaults.notify = "ops"', "defaults.notify"),
        ("defaults.env.A = ['hunter2']", "defaults.env.A"),
        ("locks.db = 0", "locks.db = 0"),
        ("[locks]\nmax_running = 5", "above the first [table]"),
        ('channels.a = "hunter2"', "channels.a: expected an Apprise URL"),
        ('channels = "slack://hunter2"', "expected a table"),
        ('channels.a = { url = "a://hunter2", command = "b" }', "exactly one"),
        ("[channels]\na = hunter2", "line 2"),
        ("[cluster]", "cluster.url: missing"),
        ('cluster = "redis://:hunter2@host"', "expected a table"),
        ('cluster.url = "redis://:hunter2/x@host"', "%-encoded"),
        ('cluster.sentinels = "a:1"', "cluster.sentinel_service"),
    ],
)
def test_mistakes(settings, text, message):
    with pytest.raises(ConfigError) as caught:
        settings(text)
    [problem] = caught.value.problems
    assert message in problem
    assert "hunter2" not in problem
