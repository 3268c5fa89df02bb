"""`@schedd.task` in a Django project."""

import time

from tests.django.environments import on_django6

pytestmark = on_django6


def test_one_job_serves_both_kinds_and_a_call_can_wait_for_a_commit(site):
    site.write_job(tasks="site_.own")
    refusals = site.web("""
        from datetime import date
        from schedd.django import enqueue_on_commit
        from site_.own import note
        with transaction.atomic():
            enqueue_on_commit(note.prepare(date(2000, 1, 1)))
            transaction.set_rollback(True)
        with transaction.atomic():
            enqueue_on_commit(note.prepare(date(2027, 3, 1)))
            enqueue_on_commit(note.using(delay="1d", priority=3).prepare(None))
            mark.enqueue("Django's")
        for what in (note.using(unique=True).prepare(1), note.using(retries=-1).prepare(1), note):
            try:
                enqueue_on_commit(what)
            except Exception as error:
                say(str(error))
    """)
    causes = "unique cannot go through the outbox", '"retries" is a number', "task.prepare(...)"
    assert all(cause in text for cause, text in zip(causes, refusals, strict=True))
    site.home.start()
    assert site.sweep()["state"] == "succeeded"
    assert site.marks(2) == ["datetime.date(2027, 3, 1)", "Django's"]
    (delayed,) = site.home.runs("site", "delayed")
    assert 80_000 < delayed.due - time.time() <= 86_400
    own = delayed.own
    assert (delayed.priority, own.task, own.retries, own.timeout) == (3, "site_.own.note", 2, 600)
    sessions = site.web("""
        from site_.own import note, query
        for _ in range(2):
            say(note.enqueue(1).result(timeout=100))
            say(query.enqueue().result(timeout=100))
    """)
    assert len(set(sessions)) == 4


def test_under_capture_nothing_reaches_the_daemon(site):
    site.start(tasks="site_.own")
    said = site.web("""
        import schedd.testing
        from schedd.django import enqueue_on_commit
        from site_.own import note
        with schedd.testing.capture() as queue:
            result = mark.enqueue("captured", value={"$date": "text"})
            enqueue_on_commit(note.prepare(1))
            say([[run.task, run.kwargs] for run in queue.runs])
            for _ in range(2):
                result.refresh()
                say(result.status)
                queue.drain()
    """)
    runs = [["site_.tasks.mark", {"value": {"$date": "text"}}], ["site_.own.note", {"day": 1}]]
    assert said == [runs, "READY", "SUCCESSFUL"]
    assert site.all_marks() == ["captured", "1"] and not site.home.runs("site")


def test_work_that_is_done_is_not_repeated_for_a_result_that_is_not_json(site):
    site.start(retries=2, retry_delay=0)
    site.web("from site_.tasks import return_a_set; return_a_set.enqueue()")
    assert "its result is not JSON" in site.home.wait_for("site", "failed")[0].reason
    assert site.marks() == ["a set"]


def test_a_test_case_can_capture_and_run_a_task(site):
    said = site.web("""
        import schedd.testing, unittest
        from django.test import TestCase
        class Case(TestCase):
            def test(self):
                with schedd.testing.capture() as queue:
                    with self.captureOnCommitCallbacks(execute=True):
                        result = mark.enqueue("in a test", 7)
                    queue.drain()
                    result.refresh()
                    say(result.return_value)
        unittest.TestSuite([Case("test")]).debug()
    """)
    assert said == [7]
