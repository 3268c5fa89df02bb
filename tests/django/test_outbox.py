"""A task runs if, and only if, its transaction commits. And then it runs once."""

import json
import signal

from tests.django.environments import CHECKOUT, on_django6
from tests.support import until

KILL_AFTER_THE_DAEMON_HAS_IT = """
def on_query(execute, sql, *rest):
    return die() if sql.startswith("UPDATE") else execute(sql, *rest)
with connection.execute_wrapper(on_query):
    mark.enqueue("once")
"""


def test_only_what_commits_runs(site):
    site.configure_database(ATOMIC_REQUESTS=True)
    site.start()
    said = site.web("""
        from contextlib import suppress
        from django.test import Client
        with suppress(ValueError), transaction.atomic():
            lost = mark.enqueue("rolled back")
            raise ValueError
        try:
            lost.refresh()
        except api.TaskResultDoesNotExist:
            say("no result")
        with transaction.atomic():
            mark.enqueue("outer")
            with suppress(ValueError), transaction.atomic():
                mark.enqueue("savepoint")
                raise ValueError
            savepoint = transaction.savepoint()
            mark.enqueue("savepoint by hand")
            transaction.savepoint_rollback(savepoint)
        with transaction.atomic():
            mark.enqueue("in a transaction that the server has failed")
            with suppress(Exception):
                connection.cursor().execute("SELECT 1 / 0")
        browser = Client(raise_request_exception=False)
        say([browser.get(path).status_code for path in ("/fail", "/request")])
        ended(mark.enqueue("no transaction"))
        transaction.set_autocommit(False)
        mark.enqueue("rolled back by hand")
        transaction.rollback()
        mark.enqueue("committed by hand")
        transaction.commit()
    """)
    assert said == ["no result", [500, 200]]
    assert site.marks() == ["outer", "request", "no transaction"]
    assert site.all_marks()[3:] == ["committed by hand"]


@on_django6
def test_nothing_runs_before_the_commit(site):
    site.start()
    web = site.spawn("""
        with transaction.atomic():
            say(mark.enqueue("late").id)
            input()
    """)
    web.stdout.readline()
    assert site.all_marks() == []
    web.stdin.write("\n")
    site.finish(web)
    assert site.marks(1) == ["late"]


def test_with_several_databases_all_that_are_in_a_transaction_must_commit(site):
    site.configure(DATABASES=site.settings["DATABASES"] | {"other": site.new_database()})
    site.start()
    (refusal,) = site.web("""
        try:
            with transaction.atomic("other"):
                mark.enqueue("no outbox there")
        except Exception as error:
            say(str(error))
    """)
    assert '"other" is in a transaction' in refusal and "SCHEDD_DATABASES" in refusal
    site.configure(SCHEDD_DATABASES=["default", "other"])
    found = site.web("""
        results = []
        for order in (["other"], ["default", "other"], ["other", "default"]):
            for failing in (None, *order):
                def nest(aliases):
                    if not aliases:
                        return results.append(mark.enqueue(f"{'+'.join(order)} {failing}"))
                    with transaction.atomic(aliases[0]):
                        nest(aliases[1:])
                        transaction.set_rollback(aliases[0] == failing, aliases[0])
                nest(order)
        for result in results:
            try:
                say(ended(result).args[0])
            except api.TaskResultDoesNotExist:
                pass
    """)
    assert found == site.all_marks() == ["other None", "default+other None", "other+default None"]
    for alias in ("default", "other"):
        site.sql("UPDATE schedd_outbox SET created = 0", alias)
    assert site.all_marks() == found
    for alias, count in (("default", 2), ("other", 1)):
        assert site.sql("SELECT state FROM schedd_outbox", alias) == [("succeeded",)] * count


def test_a_commit_with_the_daemon_down_returns_and_the_job_file_alone_runs_the_task(site):
    site.write_job(outbox_every="1s")
    (result_id, status), *_ = site.web("""
        with transaction.atomic():
            result = mark.enqueue("later", 7)
        result.refresh()
        say([result.id, result.status])
    """)
    assert (status, site.marks()) == ("READY", [])
    site.home.start()
    assert site.web(f"say(ended(mark.get_result({result_id!r})).return_value)") == [7]
    assert site.marks() == ["later"]


@on_django6
def test_a_sandboxed_sweep_reaches_the_daemon(site):
    writable = [str(site.path), site.postgres.host, str(CHECKOUT)]  # which may be in /tmp
    site.write_job(sandbox=True, network=False, writable=writable)
    site.web('mark.enqueue("confined")')
    site.home.start()
    assert site.all_marks() == ["confined"]


def test_a_web_process_that_lives_hands_over_by_itself_after_a_stop_or_a_freeze(site):
    site.write_job(outbox_every=0)
    web = site.spawn("""
        from schedd.django import link
        import threading
        outbox._COMMIT_SECONDS = USUAL_SECONDS
        connect, waits = link.connect, []
        def counting(*seconds):
            if threading.current_thread() is threading.main_thread():
                waits.append(seconds[0])
            return connect(*seconds)
        link.connect = counting
        for word in sys.stdin:
            waits.clear()
            for number in range(20):
                with transaction.atomic():
                    mark.enqueue(f"{word.strip()} {number}")
            say(sum(waits))
            while threading.active_count() > 1:
                time.sleep(0.02)
            say("the thread has ended")
    """)

    def longest_wait_of_commits(word):
        print(word, file=web.stdin, flush=True)
        return json.loads(web.stdout.readline())

    assert longest_wait_of_commits("down") == 0.25
    site.home.start()
    assert "has ended" in web.stdout.readline()
    site.home.daemon.send_signal(signal.SIGSTOP)
    assert longest_wait_of_commits("frozen") == 0.25
    site.home.daemon.send_signal(signal.SIGCONT)
    expected = [f"{word} {number}" for word in ("down", "frozen") for number in range(20)]
    assert site.marks(40) == expected
    assert len(site.home.runs("site")) == 40


def test_a_kill_between_commit_and_hand_over_loses_nothing_and_doubles_nothing(site):
    site.start()
    site.home.ask("pause", job="site")
    before = """
        with transaction.atomic():
            transaction.on_commit(die)
            mark.enqueue("before")
    """
    site.web(before, status=-signal.SIGKILL)
    site.web(KILL_AFTER_THE_DAEMON_HAS_IT, status=-signal.SIGKILL)
    assert site.sql("SELECT state FROM schedd_outbox") == [("unsent",)] * 2
    assert len(site.home.runs("site")) == 1
    assert site.sweep()["state"] == "succeeded"
    site.home.ask("resume", job="site")
    assert site.all_marks() == ["once", "before"]
    assert len(site.home.runs("site")) == 2


@on_django6
def test_nothing_is_doubled_when_the_history_has_forgotten_the_first_hand_over(site):
    site.start()
    site.web(KILL_AFTER_THE_DAEMON_HAS_IT, status=-signal.SIGKILL)
    code = """
        from schedd.control.connection import Connection
        from schedd.django import link
        request = Connection.request
        def stall(daemon, *arguments, **options):
            say("has read the entry")
            input()
            return request(link.connect(), *arguments, **options)
        Connection.request = stall
    """
    stalled = [
        site.spawn(code + f"    {it}") for it in ('mark.enqueue("raced")', "flaky.enqueue(9)")
    ]
    for process in stalled:
        process.stdout.readline()
    expected = ["attempt 1 after 0", "once", "raced"]
    assert sorted(site.all_marks()) == expected
    site.home.stop()
    site.home.await_runners()
    for file in site.home.instance.state.glob("schedd.db*"):
        file.unlink()
    site.home.start()
    for process in stalled:
        process.stdin.write("\n")
        site.finish(process)
    assert sorted(site.all_marks()) == expected
    assert [run.state for run in site.home.runs("site")] == ["succeeded", "failed"]


@on_django6
def test_processes_that_hand_over_at_once_add_each_run_once(site):
    site.write_job(user="nobody", enqueue_users=["www-data"], concurrency=2)
    site.web("for number in range(60): mark.enqueue(str(number))")
    site.home.start()
    code = """
        from schedd.django import link, outbox
        say("ready")
        input()
        outbox.send_all(link.connect(), "default")
    """
    racers = [site.spawn(code, user=user) for user in ("www-data", "www-data", "nobody")]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    for racer in racers:
        site.finish(racer)
    site.marks(60)
    assert sorted(map(int, site.all_marks())) == list(range(60))
    assert len(site.home.runs("site")) == 60


@on_django6
def test_a_refused_task_stays_blocks_no_other_and_fails_the_sweep(site):
    site.write_job()
    site.web("""
        mark.using(queue_name="mail").enqueue("refused")
        mark.enqueue("taken")
    """)
    site.home.start()
    sweep = site.home.ask("trigger", job="site:outbox")
    assert site.marks(1) == ["taken"]
    (failed,) = site.home.wait_for("site:outbox", "retrying", "failed")
    assert "Refused tasks in the outbox: 1" in failed.reason
    assert 'enqueue on "mail"' in failed.reason and "no such job" in failed.reason
    site.home.ask("cancel", job="site:outbox")
    site.home.result(sweep)
    site.write_job("mail", outbox_every=0)
    assert site.sweep()["state"] == "succeeded"
    assert site.marks(2) == ["taken", "refused"]
    assert len(site.home.runs("mail")) == 1


@on_django6
def test_a_sweep_as_root_enqueues_no_job_that_the_settings_do_not_name(site):
    site.write_job(user=None)
    site.home.write_job("wipe", command="true")
    site.web('mark.enqueue("x")')
    site.sql("UPDATE schedd_outbox SET job = 'wipe'")
    site.home.start()
    site.home.ask("trigger", job="site:outbox")
    (failed,) = site.home.wait_for("site:outbox", "retrying", "failed")
    assert 'not "wipe"' in failed.reason
    assert site.home.runs("wipe") == []


@on_django6
def test_old_entries_go_once_the_history_has_forgotten_their_runs(site):
    site.start()
    site.web("""
        from datetime import UTC, datetime, timedelta
        for word in ("kept", "forgotten", "recent"):
            ended(mark.enqueue(word))
        mark.using(run_after=datetime.now(UTC) + timedelta(days=99)).enqueue("delayed")
    """)
    site.sql("""
        UPDATE schedd_outbox SET created = 0, changed = 0 WHERE data NOT LIKE '%recent%';
        UPDATE schedd_outbox SET run = 999 WHERE data NOT LIKE '%kept%';
    """)
    assert site.sweep()["state"] == "succeeded"
    left = site.sql("SELECT data::json->'args'->>0 FROM schedd_outbox ORDER BY 1")
    assert left == [("delayed",), ("kept",), ("recent",)]


def test_a_database_restart_heals_by_itself(site):
    site.configure_database(CONN_MAX_AGE=None)
    site.start()
    (first,) = site.web("say(outlast_database.enqueue().id); mark.enqueue('during')")
    site.marks(1)
    site.postgres.stop(signal.SIGQUIT)
    (site.path / "go").touch()
    log = site.home.instance.job_log("site")
    until(lambda: "waits for its database" in log.read_text(), "the second task to wait")
    site.postgres.start()
    assert site.marks(2) == ["waiting", "during"]
    site.home.wait_for("site", "succeeded", count=2)
    site.postgres.stop()
    site.postgres.start()
    said = site.web(f"""
        say(ended(query_async.enqueue()).return_value)
        say(outlast_database.get_result({first!r}).return_value)
    """)
    assert said == [True, {"done": True}]
    assert [run.attempt for run in site.home.wait_for("site", "succeeded", count=3)] == [1, 1, 1]


@on_django6
def test_a_run_of_any_job_can_wait_for_a_commit_and_another_users_hand_over_counts(site):
    users = ["www-data", "nobody"]
    site.home.write_job(
        "plain", command=f"cat >> {site.path}/marks; echo >> {site.path}/marks", enqueue_users=users
    )
    site.start(user="nobody", enqueue_users=users)
    site.home.ask("pause", job="site")
    site.web(KILL_AFTER_THE_DAEMON_HAS_IT, status=-signal.SIGKILL)
    code = """
        from schedd.django import enqueue_on_commit
        with transaction.atomic():
            enqueue_on_commit("plain", 1)
            transaction.set_rollback(True)
        with transaction.atomic():
            enqueue_on_commit("plain", 2)
        def on_query(execute, sql, *rest):
            return die() if sql.startswith("DELETE") else execute(sql, *rest)
        with connection.execute_wrapper(on_query):
            enqueue_on_commit("plain", 3)
    """
    site.web(code, status=-signal.SIGKILL)
    site.home.wait_for("plain", count=2)
    assert site.sweep()["state"] == "succeeded"
    assert site.sql("SELECT state FROM schedd_outbox") == [("sent",)]
    site.home.ask("resume", job="site")
    assert " ".join(site.all_marks()).split() == ["2", "3", "once"]
    assert len(site.home.runs("plain")) == 2
