"""The backend as `django.tasks` describes it."""

import pytest

from tests.django.environments import on_django6
from tests.support import lines_of

DESCRIBE = """
def describe(result):
    errors = [[it.exception_class.__name__, it.traceback.splitlines()[-1]] for it in result.errors]
    say([result.status, result.attempts, errors])
"""


def test_a_result_is_whole_in_any_process_with_the_daemon_up_or_down(site):
    site.start(user="nobody", enqueue_users=["www-data"])
    site.write_job("mail", user="nobody", enqueue_users=["www-data"])
    value = {"text": "é \0 \U0001f600", "list": [1, 2.5, None]}
    features, result_id = site.web(f"""
        it = mark.get_backend()
        say([getattr(it, name) for name in dir(it) if name.startswith("supports_")])
        result = mark.using(priority=5, queue_name="mail").enqueue(("a",), value={value!r})
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        say(ended(result).id)
    """)
    assert features == [True] * 4
    (run,) = site.home.wait_for("mail", "succeeded")
    assert (run.key, run.priority) == (result_id, 5)
    site.home.stop()
    said = site.web(f"""
        it = mark.get_result({result_id!r})
        assert it.enqueued_at <= it.started_at == it.last_attempted_at <= it.finished_at
        say([it.status, it.args, it.kwargs, it.return_value, it.attempts, it.errors, it.backend])
        say([it.task.priority, it.task.queue_name])
        for unknown in ("0" * 32, "", "a\\0", None):
            try:
                mark.get_result(unknown)
            except api.TaskResultDoesNotExist:
                say("none")
    """)
    whole = ["SUCCESSFUL", [["a"]], {"value": value}, value, 1, [], "default"]
    assert said == [whole, [5, "mail"], *["none"] * 4]
    assert sorted(lines_of(site.path / "signals")) == [
        "task_enqueued mark READY",
        "task_finished mark SUCCESSFUL",
        "task_started mark RUNNING",
    ]


def test_async_calls_nested_tasks_priorities_and_run_after(site):
    site.start()
    site.home.ask("pause", job="site")
    site.web("""
        from datetime import UTC, datetime, timedelta
        for priority in (0, -100, 100):
            mark.using(priority=priority).enqueue(str(priority))
        mark.using(run_after=datetime(2100, 1, 1, tzinfo=UTC)).enqueue("not yet")
    """)
    site.home.ask("resume", job="site")
    assert site.marks(3) == ["100", "0", "-100"]
    assert [run.due for run in site.home.runs("site", "delayed")] == [4102444800]
    said = site.web("""
        import asyncio
        from datetime import UTC, datetime, timedelta
        async def main():
            result = await query_async.aenqueue()
            while not result.is_finished:
                await asyncio.sleep(0.03)
                await result.arefresh()
            say((await query_async.aget_result(result.id)).return_value)
        asyncio.run(main())
        say(ended(mark.get_result(ended(enqueue_another.enqueue()).return_value)).status)
        soon = datetime.now(UTC) + timedelta(seconds=0.5)
        result = ended(mark.using(run_after=soon).enqueue("soon"))
        say([result.started_at >= soon, mark.get_result(result.id).task.run_after == soon])
    """)
    assert said == [True, "SUCCESSFUL", [True, True]]
    assert site.marks()[3:] == ["nested", "soon"]


def test_attempts_and_errors(site):
    site.start(retries=1, retry_delay=0)
    said = site.web(
        DESCRIBE
        + """
mended = ended(flaky.enqueue(1))
assert mended.return_value == mended.id
for result in (mended, ended(flaky.enqueue(2)), ended(crash.enqueue())):
    describe(result)
"""
    )
    errors = [["ValueError", f"ValueError: failure {number}"] for number in (1, 2)]
    assert said[:2] == [["SUCCESSFUL", 2, errors[:1]], ["FAILED", 2, errors]]
    assert said[2] == ["FAILED", 2, [["ScheddError", "exit status 3"]] * 2]
    assert site.marks() == ["attempt 1 after 0", "attempt 2 after 1"] * 2
    assert lines_of(site.path / "signals").count("task_finished flaky FAILED") == 3
    failed = site.home.runs("site", "failed")[0]
    site.home.run("retry", failed.id)
    said = site.web(DESCRIBE + f"describe(ended(flaky.get_result({failed.key!r})))")
    assert said == [["SUCCESSFUL", 3, errors]]
    assert site.web(DESCRIBE + "describe(ended(snooze_once.enqueue()))") == [["SUCCESSFUL", 1, []]]
    assert site.marks()[-2:] == ["snoozer 1"] * 2


@on_django6
def test_a_task_that_awaits_a_retry_is_ready_and_a_cancel_or_a_timeout_fails_it(site):
    site.start(retries=1, retry_delay="1h")
    site.write_job("mail", timeout="1s", outbox_every=0)
    waiting, hung = site.web("""
        say(flaky.enqueue(9).id)
        say(hang.using(queue_name="mail").enqueue().id)
    """)
    site.home.wait_for("site", "retrying")
    error = ["ValueError", "ValueError: failure 1"]
    look = DESCRIBE + f"describe(flaky.get_result({waiting!r}))\n"
    assert site.web(look) == [["READY", 1, [error]]]
    site.home.ask("cancel", job="site")
    (run,) = site.home.wait_for("mail", "timed_out")
    assert site.sweep()["state"] == "succeeded"
    site.home.stop()
    cancelled, timed_out = site.web(look + f"describe(hang.get_result({hung!r}))")
    assert cancelled == ["FAILED", 1, [error, ["ScheddError", "cancelled on request"]]]
    assert timed_out == ["FAILED", 1, [["TimeoutError", run.reason]]]


@on_django6
@pytest.mark.parametrize("worker", ["warm", "forked"])
def test_the_jobs_secrets_stay_out_of_the_applications_database(site, worker):
    secret = site.home.path / "token"
    secret.write_text("hunter2'\\é")
    secret.chmod(0o600)
    site.start(secrets={"TOKEN": str(secret)}, retries=1, retry_delay=0, worker=worker)
    said = site.web("""
        result = ended(spill.enqueue())
        say([result.return_value, result.errors[0].traceback.splitlines()[-1]])
    """)
    error = "ConnectionError: {'url': \"https://example.org/?key=***\"}"
    assert said == [[{"sent": ["Bearer ***"]}, error]]
    rows = str(site.sql("SELECT * FROM schedd_outbox"))
    assert "Bearer" in rows and "hunter2" not in rows


def test_a_bad_call_is_refused_at_enqueue(site):
    said = site.web("""
        from datetime import UTC, datetime
        @task
        def in_a_script(): pass
        for call in (
            lambda: mark.enqueue(),
            lambda: mark.enqueue(object()),
            lambda: mark.enqueue(float("nan")),
            lambda: mark.enqueue("x" * 2**20),
            lambda: mark.using(run_after=datetime(9000, 1, 1, tzinfo=UTC)).enqueue(1),
            lambda: in_a_script.enqueue(),
        ):
            try:
                call()
            except Exception as error:
                say(str(error))
    """)
    causes = ["'word'", "Unsupported type", "JSON", "MiB", "hundred years", "could not import"]
    assert len(said) == len(causes)
    assert all(cause in text for cause, text in zip(causes, said, strict=True)), said
    assert site.sql("SELECT * FROM schedd_outbox") == []


@on_django6
def test_the_worker_runs_only_tasks_and_imports_nothing_for_a_request(site):
    (site.path / "script.py").write_text("from site_.tasks import write\nwrite('imported')\n")
    site.start(retries=5)
    refused = {
        "there is no task site_.tasks.undecorated": {"task": "site_.tasks.undecorated"},
        "there is no task os.abort": {"task": "os.abort"},
        "there is no task script.main": {"task": "script.main"},
        "the outbox has no task 0": {"task": "script.main", "outbox": "0"},
        "the arguments do not fit": {"task": "site_.tasks.mark", "args": [1, 2, 3]},
        '"args" must be a list': {"task": "site_.tasks.mark", "args": "ab"},
        "the data names no task": None,
    }
    for cause, data in refused.items():
        run = site.home.result(site.home.enqueue("site", data))
        assert (run["state"], run["attempt"]) == ("failed", 1) and cause in run["reason"]
    call = {"task": "site_.tasks.mark", "args": ["from outside"], "kwargs": {"value": 3}}
    assert site.home.result(site.home.enqueue("site", call))["result"] == "3"
    site.write_job("nightly", schedule="at 03:00", data=call | {"args": ["slot"]})
    site.home.run("run-once", "nightly")
    site.home.run("run-once", "nightly:outbox")
    assert site.marks() == ["from outside", "slot"]


def test_the_checks_name_mistakes(site):
    assert "no issues" in site.manage("check")
    assert "No changes" in site.manage("makemigrations", "--check", "schedd")
    assert "schedd.W001" in site.manage("check", "--deploy")
    site.start()
    deployed = site.manage("check", "--deploy", status=1)
    assert 'cannot enqueue the job "mail"' in deployed and 'the job "site"' not in deployed

    def backend(**options):
        return {"TASKS": {"default": {"BACKEND": "schedd.django.Backend", "OPTIONS": options}}}

    default = site.settings["DATABASES"]["default"]
    site.configure(
        DATABASES={"default": default, "other": default | {"ATOMIC_REQUESTS": True}},
        **backend(job="site", JOBS={"mial": "mail.toml"}),
    )
    found = site.manage("check", status=1)
    for part in ('no "job". Did you mean "JOB"', ".toml", "E003", "E004", "E007"):
        assert part in found
    (site.path / "routers.py").write_text("class Router:\n allow_migrate = lambda *_, **__: False")
    site.configure(SCHEDD_DATABASES=["default", "othr"], DATABASE_ROUTERS=["routers.Router"])
    found = site.manage("check", status=1)
    assert 'Did you mean "other"' in found and "E006" in found and "E007" not in found
    site.configure(INSTALLED_APPS=["site_"], **backend(JOB="site"))
    assert "E001" in site.manage("check", status=1)
