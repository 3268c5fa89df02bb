"""The faults of 0.1.0 in which policies met. Each function takes a fix out again.

Each names a drawn case that finds the fault, and the rule that is then broken. After a change to
the drawing, find a new seed with `python -m tests.simulation KIND 0 2000 --fault NAME`.
"""

from collections.abc import Callable
from typing import NamedTuple

from schedd.cluster import link, mirror
from schedd.cluster.claims import Claims
from schedd.cluster.flows import Flows
from schedd.cluster.lease import Lease
from schedd.cluster.retries import Retries
from schedd.config import limits
from schedd.control import offline
from schedd.control.handlers import adding, cancelling
from schedd.control.reports import job_detail, jobs, runs
from schedd.control.reports.view import View
from schedd.daemon.scheduler import Scheduler
from schedd.engine import backlog, capacity, outcomes, registry
from schedd.lifecycle import FAILED
from schedd.store import lookup, reader
from schedd.store.runs import RunStore


class Fault(NamedTuple):
    put_back: Callable  # takes a pytest.MonkeyPatch
    kind: str
    seed: int
    rule: str


FAULTS = {}


def found_by(kind, seed, rule):
    return lambda put_back: FAULTS.setdefault(put_back.__name__, Fault(put_back, kind, seed, rule))


def _nothing(*arguments, **options):
    pass


def _edit_script(patch, old, new):
    assert link._SCRIPT.count(old) == 1
    patch.setattr(link, "_SCRIPT", link._SCRIPT.replace(old, new))


# One host


@found_by("jobs", 74, "what may start does start")
def slots_that_have_waited_do_not_overlap(patch):
    patch.setattr(capacity, "overlapping_triggers", lambda engine, job: [])


@found_by("jobs", 81, "rate_limit")
def a_rate_limit_forgets_retries_at_a_restart(patch):
    def last_attempts(store, job, since):
        return [run.started for run in store.select("job = ? AND started > ?", job, since)]

    patch.setattr(RunStore, "_stored_starts", last_attempts)


@found_by("jobs", 27, "alerts go out")
def alerts_wait_for_max_running(patch):
    patch.setattr(limits, "is_delivery", lambda job: False)


@found_by("jobs", 164, "the history is right")
def a_run_outlives_its_job(patch):
    patch.setattr(registry, "_ENDED_BY_REMOVAL", ["boot"])


@found_by("jobs", 162, "a disabled job starts nothing")
def a_disabled_job_retries_a_triggered_run(patch):
    def next_runs(engine, entry, real=backlog._next_runs, **options):
        runs, *rest = real(engine, entry, **options)
        run = None if entry.job.enabled else engine.store.first_ready(entry.job.name, ["manual"])
        return [run] if run and run.attempt else runs, *rest

    patch.setattr(backlog, "_next_runs", next_runs)


@found_by("jobs", 16, "every attempt is kept")
def a_cancel_with_no_daemon_rewrites_a_failure(patch):
    def fail(engine, job, run, result, is_lost, real=outcomes._fail):
        if run.cancel_request and result.outcome == "failed":
            result = result._replace(outcome="stopped")
        return real(engine, job, run, result, is_lost)

    patch.setattr(offline, "follow_journals", _nothing)
    patch.setattr(outcomes, "_fail", fail)


@found_by("jobs", 138, "queued alerts are kept")
def a_cancel_of_all_drops_alerts(patch):
    patch.setattr(cancelling, "is_delivery", lambda job: False)


@found_by("jobs", 3, "the history is right with the daemon down")
def a_failure_with_no_daemon_is_not_shown(patch):
    patch.setattr(View, "_recover", _nothing)


@found_by("retries", 3, "retry takes the right runs")
def retry_looks_at_the_run_that_ended_last(patch):
    def newest_result(store, job, real=RunStore.newest_result):
        newest = real(store, job)
        ended = store.select(f"job = ? AND state IN {FAILED} AND trigger != 'enqueue'", job)
        last = max(ended, key=lambda run: run.finished, default=None)
        is_hidden = newest and newest.state in FAILED and last and last.finished > newest.finished
        return None if is_hidden else newest

    patch.setattr(RunStore, "newest_result", newest_result)


@found_by("jobs", 11, "the last success and failure are such")
def the_last_failure_is_a_run_that_has_succeeded(patch):
    def failure(view, number):
        run = lookup.by_id(view.database, number)
        return run and runs.run_reports(view, [run])[0]

    patch.setattr(job_detail, "_failure", failure)


@found_by("jobs", 249, "a duration is an attempt's")
def a_cancelled_run_took_as_long_as_it_waited(patch):
    def report(run, *rest, real=runs.run_report):
        is_timed = run.state == "cancelled" and run.started and run.finished
        return real(run, *rest) | ({"duration": run.finished - run.started} if is_timed else {})

    patch.setattr(runs, "run_report", report)


@found_by("jobs", 14, "the age of an overdue job is current")
def the_age_of_an_overdue_job_stands_still(patch):
    texts, real = {}, jobs.overdue_text
    patch.setattr(jobs, "overdue_text", lambda at, now: texts.setdefault(at, real(at, now)))


@found_by("jobs", 14, "a job can be both failing and overdue")
def an_overdue_job_is_no_longer_failing(patch):
    patch.setitem(reader.CONDITIONS, "failing", "trouble != '' AND NOT overdue")


@found_by("jobs", 27, "refusals")
def a_built_in_job_can_be_triggered(patch):
    def require_job(scheduler, name, real=Scheduler.require_job):
        return name.startswith("@") or real(scheduler, name)

    patch.setattr(adding, "refuse_built_in", _nothing)
    patch.setattr(Scheduler, "require_job", require_job)


# A cluster


@found_by("cluster-outages", 990, "a success is not repeated")
def each_host_retries_a_run_for_itself(patch):
    def supersedes(told, state, own, real=mirror._supersedes):
        return told.reopened <= own.reopened and real(told, state, own)

    def apply(retries, job, asked, verdicts, real=Retries.apply):
        real(retries, job, asked, ["granted" if it == "ended" else it for it in verdicts])

    patch.setattr(mirror, "_supersedes", supersedes)
    patch.setattr(Retries, "apply", apply)


@found_by("cluster-outages", 52, "results do not fill Redis")
def the_events_have_no_bound_in_bytes(patch):
    _edit_script(patch, "trim('events', ", "tostring(")


@found_by("cluster-outages", 70, "what may start does start")
def a_full_redis_stops_all_shared_jobs(patch):
    _edit_script(patch, "call('HDEL', 'versions', '')", "")


@found_by("cluster-outages", 73, "never twice")
def an_empty_redis_is_not_told_of_the_cursors(patch):
    patch.setattr(Claims, "restore", _nothing)
    _edit_script(patch, "if is_early and", "if false and")


@found_by("cluster-outages", 73, "never twice")
def a_host_catches_up_before_the_cursors_are_back(patch):
    _edit_script(patch, "if is_early and", "if false and")


@found_by("cluster-outages", 32, "a scheduled run outlasts a lost lease")
def a_lost_lease_ends_every_run(patch):
    patch.setattr(Lease, "_to_keep", lambda lease: {})


@found_by("cluster-outages", 765, "dependency runs appear")
def a_child_runs_only_where_its_parent_did(patch):
    patch.setattr(Flows, "offer", _nothing)
