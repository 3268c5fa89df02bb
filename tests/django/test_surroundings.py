"""The backend on other databases, and on several hosts."""

from tests.cluster.group import new_group
from tests.django.conftest import Site
from tests.django.environments import on_django6

pytestmark = on_django6


def test_on_sqlite_with_local_times(site):
    (folder := site.path / "data").mkdir()
    folder.chmod(0o777)
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "db")}
    site.configure(DATABASES={"default": database}, USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    site.manage("migrate")
    site.start(concurrency=2)
    said = site.web("""
        from datetime import datetime
        with transaction.atomic():
            mark.enqueue("rolled back")
            transaction.set_rollback(True)
        before = datetime.now()
        with transaction.atomic():
            results = [mark.enqueue(str(number), number) for number in range(20)]
            mark.using(run_after=datetime(2100, 1, 1, 9)).enqueue("not yet")
        say([ended(result).return_value for result in results])
        say(before <= results[0].finished_at <= datetime.now())
    """)
    assert said == [list(range(20)), True]
    assert sorted(map(int, site.marks())) == list(range(20))
    assert [run.due for run in site.home.runs("site", "delayed")] == [4102444800]
    assert site.sweep()["state"] == "succeeded"


def test_a_task_is_enqueued_on_one_host_run_on_another_and_read_on_both(postgres, virtualenv):
    with new_group() as group:
        url = group.server().url
        web, worker = group.add(url), group.add(url)
        site = Site(worker, postgres, virtualenv)
        site.write_job(retries=1, retry_delay=0)
        site.home = web
        site.write_job(retries=1, retry_delay=0, enabled=False)
        group.start()
        ids = site.web("""
            for failures in (1, 2):
                say(ended(flaky.enqueue(failures)).id)
        """)
        look = f"say([[it.status, it.attempts] for it in map(flaky.get_result, {ids})])"
        for site.home in (web, worker):
            assert site.web(look) == [[["SUCCESSFUL", 2], ["FAILED", 2]]]
        assert site.marks() == ["attempt 1 after 0", "attempt 2 after 1"] * 2
        assert [run.host for run in web.runs("site")] == ["b", "b"]
