"""The `django` key, for entrypoints and commands."""

import json

import pytest

from tests.django.environments import on_django6

pytestmark = on_django6


def sessions(site, job, data=None):
    run = site.home.result(site.home.enqueue(job, data))
    assert run["state"] == "succeeded", run["reason"]
    at_import, in_run = json.loads(run["result"])
    assert at_import != in_run
    return in_run


@pytest.mark.parametrize(
    "database", [{"CONN_MAX_AGE": None}, {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}}]
)
def test_a_warm_worker_keeps_a_sound_connection_and_drops_a_dead_one(site, database):
    site.configure_database(**database)
    jobs = ("function", "coroutine", "generator")
    for job in jobs:
        site.write_job(job, entrypoint=f"site_.plain:{job}", worker="warm")
    site.home.start()
    before = {job: sessions(site, job) for job in jobs}
    assert before == {job: sessions(site, job) for job in jobs}
    site.postgres.stop()
    site.postgres.start()
    assert all(sessions(site, job) != before[job] for job in jobs)


def test_by_default_no_connection_outlasts_a_run_and_nor_does_an_open_transaction(site):
    site.write_job("fresh", entrypoint="site_.plain:function")
    site.write_job("coroutine", entrypoint="site_.plain:coroutine", worker="warm")
    site.start(entrypoint="site_.plain:function", worker="warm")
    found = [sessions(site, "site", data) for data in (None, "leave open", None, None)]
    found += [sessions(site, job) for job in ("fresh", "coroutine", "coroutine")]
    assert len(set(found)) == len(found)


def test_a_command_gets_the_variable_even_over_an_env_file(site):
    (site.path / "env").write_text("DJANGO_SETTINGS_MODULE=other.settings\n")
    site.write_job(command="python -m django check", env_file=str(site.path / "env"))
    assert "no issues" in site.home.run("run-once", "site").stdout


def test_settings_that_cannot_be_imported_fail_the_run_with_the_cause(site):
    site.start(django="site_.setings")
    assert (
        "No module named 'site_.setings'" in site.home.result(site.home.enqueue("site"))["reason"]
    )


def test_a_fork_shares_no_connection_with_its_parent_or_the_next(site):
    site.configure_database(CONN_MAX_AGE=None)
    site.write_job("plain", entrypoint="site_.plain:function", worker="forked")
    site.start(worker="forked")
    assert len({sessions(site, "plain") for _ in range(3)}) == 3
    code = "say(ended(mark.get_result(ended(enqueue_another.enqueue()).return_value)).status)"
    assert site.web(code) == ["SUCCESSFUL"]


def test_runs_that_share_a_worker_outlast_a_database_restart(site):
    site.configure_database(CONN_MAX_AGE=None)
    site.start(tasks="site_.own", per_worker=4)
    code = """
        from site_.own import note, query
        handles = [it for number in range(4) for it in (note.enqueue(number), query.enqueue())]
        results = [query_async.enqueue() for _ in range(4)]
        say([all(it.result(timeout=100) for it in handles)])
        say([ended(it).return_value for it in results])
    """
    assert site.web(code) == [[True], [True] * 4]
    site.postgres.stop()
    site.postgres.start()
    assert site.web(code) == [[True], [True] * 4]
    assert {run.attempt for run in site.home.runs("site")} == {1}
