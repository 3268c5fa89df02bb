"""Every operation and report in the registries, against every kind of user."""

from pathlib import Path

import pytest

from schedd.control.access import Access, Role
from schedd.control.connection import Connection
from schedd.control.operation import OPERATIONS
from schedd.control.reports.registry import REPORTS
from schedd.daemon import access_table
from schedd.errors import InvalidRequest, PermissionDenied, ScheddError
from tests.access.people import ENQUEUER, KINDS, OPERATOR, OWN, SETTINGS, STRANGER, acting_as
from tests.support import need_root, new_home, scratch_folder

DOCS = Path(__file__).parents[2] / "docs"
JOB, RUN = object(), object()

# Requests on someone else's job or run, for all that admits an operator or an enqueuer.
ON_ANOTHERS = {
    "trigger": [{"job": JOB}],
    **{name: [{"job": JOB}, {"jobs": ["own", JOB]}] for name in ("pause", "resume")},
    **{it: [{"job": JOB}, {"run": RUN}] for it in ("approve", "retry")},
    **{
        it: [{"job": JOB}, {"run": RUN}, {"runs": [RUN]}, {"jobs": ["own", JOB]}]
        for it in ("cancel", "retry_runs")
    },
    **{name: [{"first": RUN}] for name in ("wait", "wait_for_flows", "wait_for_reports")},
    "backfill": [{"job": JOB, "start": "yesterday", "end": "today"}],
    "enqueue": [{"job": JOB, "items": [None]}],
}
READS_ON_ANOTHERS = {
    **{name: [JOB] for name in ("show_job", "why", "list_runs", "last_run", "steps_of")},
    **{name: [JOB] for name in ("require_job", "schedules")},
    **{name: [RUN] for name in ("show_run", "show_flow")},
    "choose_jobs": [["own", JOB]],
    "log_files": [JOB, []],
    "log_bytes": [JOB, 1, 0, 100],
}
# These answer as if there were no such job or run.
SILENT = {"get_runs": {"ids": [RUN]}, "wait_for_any": {"ids": [RUN]}}
SILENT_READS = {
    **{name: [] for name in ("health", "list_jobs", "list_actions")},
    "no_file_notice": [JOB],
    "runs_in_flow_of": [RUN, 0],
}


@pytest.fixture(scope="module")
def home():
    need_root()
    with scratch_folder() as scratch, new_home(scratch / "home", is_shared=True) as home:
        home.write_settings(**SETTINGS)
        home.write_job("own", command="true", enqueue_users=[ENQUEUER.uid], **OWN)
        home.write_job("payroll", command="echo salaries; false", log_to=["file"])
        home.start()
        assert home.result(home.ask("trigger", job="payroll"))["id"] == 1
        yield home


def answer(home, person, op, arguments, *, is_report=False):
    """The reply, or the error."""
    with acting_as(person):
        connection = Connection(home.instance)
    with connection:
        try:
            if is_report:
                connection.request("read")
            return connection.request(op, **arguments)
        except ScheddError as error:
            return error


def filled(value, job, run):
    if isinstance(value, dict):
        return {key: filled(it, job, run) for key, it in value.items()}
    if isinstance(value, list):
        return [filled(it, job, run) for it in value]
    return job if value is JOB else run if value is RUN else value


def documented():
    """For each row of the table in the docs, the kinds of user that it admits."""
    rows = (DOCS / "access.md").read_text().partition("generated: access")[2].split("\n| `")[1:]
    cells = (row.split(" | ") for row in rows)
    return {
        name[:-1]: {role for role, cell in zip(KINDS, rest, strict=False) if cell != "no"}
        for name, _, *rest in cells
    }


def test_the_docs_have_every_operation():
    current = access_table.current_page(DOCS)
    assert (DOCS / "access.md").read_text() == current, "python -m schedd.daemon.access_table docs"


@pytest.mark.parametrize("role", [*KINDS, None])
def test_each_kind_of_user_gets_what_the_docs_say(home, role):
    person, table = KINDS.get(role, STRANGER), documented()
    asked = [(name, it.name, False) for name, it in OPERATIONS.items()]
    for name, row, is_report in asked + [(name, f"read {name}", True) for name in REPORTS]:
        # Rights are checked before arguments, so this does nothing.
        error = answer(home, person, name, {"no_such_argument": 1}, is_report=is_report)
        assert type(error) is (InvalidRequest if role in table[row] else PermissionDenied), name
        if role not in table[row]:
            assert person.name in str(error)
            assert "admin_groups" in str(error) if table[row] else "sudo" in str(error)


def test_all_that_admits_an_operator_is_tried_on_anothers_job():
    operations = {it.name for it in OPERATIONS.values() if it.access.admits(Role.OPERATOR)}
    assert operations == {*ON_ANOTHERS, *SILENT, "read"}
    reports = {name for name, it in REPORTS.items() if it.access.admits(Role.OPERATOR)}
    assert reports == {*READS_ON_ANOTHERS, *SILENT_READS}


def test_what_defines_a_command_or_holds_capacity_is_the_owners():
    for name in ("run_at", "deliver", "hold"):
        assert OPERATIONS[name].access is Access.OWNER


@pytest.mark.parametrize("person", [OPERATOR, ENQUEUER], ids=["operator", "enqueuer"])
def test_anothers_job_is_refused_like_one_that_does_not_exist(home, person):
    requests = [(op, it, False) for op, each in ON_ANOTHERS.items() for it in each]
    requests += [(op, {"args": it, "kwargs": {}}, True) for op, it in READS_ON_ANOTHERS.items()]
    for op, arguments, is_report in requests:
        real, unreal = (
            answer(home, person, op, filled(arguments, *names), is_report=is_report)
            for names in (("payroll", 1), ("payrol", 77))
        )
        assert type(real) is type(unreal) is PermissionDenied, (op, real, unreal)
        assert str(real) == str(unreal).replace("payrol", "payroll").replace("77", "1")
        assert "operators" in str(real) and person.name in str(real)
    assert [run.state for run in home.runs("payroll")] == ["failed"]


def test_a_pattern_matches_only_what_the_caller_may_see(home):
    def read(report, *args, **kwargs):
        return answer(home, OPERATOR, report, {"args": args, "kwargs": kwargs}, is_report=True)

    assert read("choose_jobs", ["*"]) == {"own": []}
    assert str(read("choose_jobs", ["pay*"])) == 'No job matches "pay*".'
    assert [job["name"] for job in read("list_jobs", match=["*"])["jobs"]] == ["own"]
    assert type(read("list_runs", ["own", "payroll"])) is PermissionDenied


def test_the_rest_says_nothing_of_it(home):
    requests = [(op, it, False) for op, it in SILENT.items()]
    requests += [(op, {"args": it, "kwargs": {}}, True) for op, it in SILENT_READS.items()]
    for op, arguments, is_report in requests:
        reply = answer(home, OPERATOR, op, filled(arguments, "payroll", 1), is_report=is_report)
        assert not isinstance(reply, ScheddError), (op, reply)
        assert "payroll" not in str(reply) and "salaries" not in str(reply), op


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("list_runs", [[["own"]]], {}),
        ("list_runs", [], {"period": [0, "1 OR 1"]}),
        ("list_jobs", [], {"instance": "/"}),
        ("show_job", ["x" * 2000], {}),
        ("show_job", "own", {}),
        ("log_bytes", ["own", True, 0, 1], {}),
        ("open_view", [], {}),
    ],
)
def test_a_report_takes_only_its_own_arguments(home, name, args, kwargs):
    error = answer(home, OPERATOR, name, {"args": args, "kwargs": kwargs}, is_report=True)
    assert type(error) is InvalidRequest, error


def test_a_strangers_large_request_is_not_parsed(home):
    error = answer(home, STRANGER, "enqueue", {"job": "own", "items": ["1"] * 100_000})
    assert "may not send a request of this size" in str(error)
