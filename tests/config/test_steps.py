"""Files of steps: the jobs that they define, their mistakes, and finding a step by its name."""

import json
import random
import tomllib

import jsonschema
import pytest

from schedd import Client
from schedd.config.job import FILE_KEYS, Job
from schedd.config.job_file import build_jobs, load_jobs
from schedd.config.loader import Loader
from schedd.config.problems import ConfigError
from schedd.config.reference import job_schema
from schedd.config.settings import Settings, load_settings
from schedd.config.write import render_job
from tests.support import until

ETL = """
schedule = "at 02:00"
timezone = "UTC"

[steps.list]
command = "true"

[steps.export]
for_each = "list"
command = "true"
concurrency = 8

[steps.publish]
approve = true
command = "true"

[steps.tidy]
when = "always"
after = ["list", "publish"]
command = "true"
"""
NAMES = ["etl", "etl:list", "etl:export", "etl:publish", "etl:tidy"]
A, B = '[steps.a]\ncommand = "true"\n', '[steps.b]\ncommand = "true"\n'


def write(home, text, name="etl"):
    path = home.instance.jobs / f"{name}.toml"
    path.write_text(text)
    return path


@pytest.fixture
def jobs_of(home):
    def jobs_of(text, defaults=""):
        home.instance.settings_file.write_text(f"[defaults]\n{defaults}")
        return load_jobs(write(home, text), load_settings(home.instance))

    return jobs_of


def check(home, *arguments, status=0):
    report = json.loads(home.run("check", "--json", *arguments, status=status).stdout)
    return [each["message"] for each in report["errors" if status else "warnings"]]


def test_a_file_defines_its_head_and_its_steps(jobs_of):
    head, *steps = jobs = jobs_of(ETL)
    assert [job.name for job in jobs] == NAMES
    assert head.values == {"schedule": ["at 02:00"], "timezone": "UTC", "steps": NAMES[1:]}
    assert [step.depends_on for step in steps] == [
        [],
        ["etl:list"],
        ["etl:export"],
        ["etl:list", "etl:publish"],
    ]
    assert {(step.step_of, step.timezone, step.timetable) for step in steps} == {
        ("etl", "UTC", None)
    }
    assert (steps[1].for_each, steps[2].approve, steps[3].when) == ("etl:list", True, "always")
    assert [Job(it.name, it.path, json.loads(json.dumps(it.values))) for it in jobs] == jobs


@pytest.mark.parametrize(
    ("keys", "parents"),
    [
        ("", ["b"]),
        ("after = []", []),
        ('after = "a"', ["a"]),
        ('after = ["etl:a", "a"]', ["a"]),
        ('for_each = "a"', ["a"]),
        ('for_each = "a"\nafter = "b"', ["b", "a"]),
        ('for_each = "a"\nafter = []', ["a"]),
    ],
)
def test_what_a_step_follows(jobs_of, keys, parents):
    step = jobs_of(f'{A}{B}[steps.c]\ncommand = "true"\n{keys}')[-1]
    assert step.depends_on == [f"etl:{parent}" for parent in parents]


@pytest.mark.parametrize("where", ["top", "defaults"])
def test_each_key_reaches_the_jobs_that_it_is_for(jobs_of, where):
    keys = (
        'retries = 3\nlock = "db"\nrate_limit = "1/s"\ntimeout = 5\nonly_if = "true"\n'
        'wait_up_to = 60\nnotify = "mail:root"\npause_after_failures = 2\nenqueue_users = "a"\n'
        'expect_success_within = 60\noverlap = "wait"\nenabled = false\nconcurrency = 3\n'
        'run_on = "all"\njitter = 5\n'
    )
    head, first, second = jobs_of(keys + A + B) if where == "top" else jobs_of(A + B, keys)
    both = {"concurrency", "run_on"}
    assert head.values.keys() == both | {
        *("steps", "notify", "pause_after_failures", "enqueue_users", "expect_success_within"),
        *("overlap", "enabled", "jitter"),
    }
    of_steps = both | {"command", "step_of", "retries", "lock", "rate_limit", "timeout"}
    assert first.values.keys() == of_steps | {"only_if", "wait_up_to"}
    assert second.values.keys() == of_steps | {"depends_on"}


def test_a_step_goes_over_the_top_and_that_over_the_settings(jobs_of):
    own = 'env.C = "step"\ntimeout = false\nonly_if = false\n'
    top = 'env = {B = "top", C = "top"}\nretries = 2\nonly_if = "x"\nwait_up_to = 5\n'
    _, step = jobs_of(top + A + own, 'env = {A = "all", B = "all"}\nretries = 1\ntimeout = 5')
    assert step.env == {"A": "all", "B": "top", "C": "step"}
    assert (step.retries, step.timeout, step.only_if, step.wait_up_to) == (2, None, None, None)


def test_a_default_reaches_only_the_steps_that_it_fits(jobs_of):
    top = 'worker = "warm"\nworker_idle = 5\nargs = ["x"]\nstdin = "y"\n'
    _, command, python = jobs_of(f'{top}{A}[steps.b]\nentrypoint = "a:b"')
    assert (command.worker, command.args, command.stdin) == ("fresh", [], "y")
    assert (python.worker, python.args, python.stdin) == ("warm", ["x"], None)


def test_flows_that_may_overlap_do_not_wait_at_a_step(jobs_of):
    text = f'overlap = "allow"\n{A}{B}for_each = "a"\n[steps.c]\ncommand = "x"\nconcurrency = 2'
    assert [job.concurrency for job in jobs_of(text)] == [1, 1_000_000, 1, 2]


@pytest.mark.parametrize(("top", "shared"), [("", True), ('run_on = "all"\n', False)])
def test_steps_are_shared_as_their_flow_is(top, shared):
    cluster = Settings({"_cluster": {"url": "redis://"}})
    jobs = build_jobs("etl", "/etl.toml", tomllib.loads(top + A + B), cluster)
    assert [job.shared for job in jobs] == [shared] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{A}after = "b"\n{B}', "the steps a, b wait for each other in a cycle"),
        (f'{A}after = "a"', "[steps.a] a step cannot follow itself"),
        (f'{A}for_each = "a"', "[steps.a] a step cannot follow itself"),
        (f'[steps.list]\ncommand = "x"\n{B}after = "lsit"', 'no such step. Did you mean "list"?'),
        (f'{A}for_each = "backup"', '[steps.a] for_each = "backup": this file has no such step'),
        (f'{A}schedule = "@daily"', "[steps.a] schedule: this key is for the flow as a whole"),
        (f'{A}notify = "mail:root"', "Move it above the first [steps.NAME] header"),
        (f'{A}{B}depends_on = "a"', 'write "after"'),
        (f'command = "x"\n{A}', "command: in a file of steps it belongs to one step"),
        (f'after = "x"\n{A}', 'write "depends_on"'),
        (f"approve = true\n{A}", "Move it below a [steps.NAME] header"),
        (f'when = "always"\n{A}', "needs depends_on"),
        (f'{A}when = "failure"', "it would never run"),
        (f"wait_up_to = 5\n{A}{B}", "Add only_if"),
        (f'only_if = "x"\n{A}{B}wait_up_to = 5', "[steps.b] wait_up_to"),
        (f"{A}tiemout = 5", '[steps.a] tiemout: unknown key. Did you mean "timeout"?'),
        (f'{A}{B}needs = "a"', 'Did you mean "after"?'),
        (f'retries = "x"\n{A}{B}', 'retries = "x"'),
        (f'{A}args = ["x"]', "[steps.a] args: only an entrypoint"),
        (f'{A}env.SCHEDD_RESULT = "x"', "[steps.a] env.SCHEDD_RESULT: schedd sets this"),
        (f'{A}[steps.a.env]\nuser = "x"', "below the [steps.a.env] header"),
        (f'{A}[env]\nuser = "x"', "below the [env] header"),
        ('[[steps]]\nname = "a"\ncommand = "x"', "not [[steps]]"),
        ('[[steps.a]]\ncommand = "x"', "single brackets"),
        ('steps = ["a", "b"]', "a [steps.NAME] header for each step"),
        ("steps = []", "a [steps.NAME] header for each step"),
        ("[steps]", "there are none"),
        ('[steps]\na = "x"', "steps.a: expected a [steps.NAME] header"),
        ("[steps.a]", "[steps.a] there is nothing to run"),
        ('[steps.load.users]\ncommand = "x"', "write [steps.load-users]"),
        (f'{A}[steps.a.users]\ncommand = "x"', "write [steps.a-users]"),
        (f'{A}[steps.a.steps.b]\ncommand = "x"', "steps of its own"),
        ('[steps."a:b"]\ncommand = "x"', 'cannot hold ":"'),
        ('[steps."../b"]\ncommand = "x"', 'cannot hold "/"'),
        ('[steps.""]\ncommand = "x"', "a step's name cannot be empty"),
        (f'[steps.{"a" * 238}]\ncommand = "x"', "at most 240 bytes"),
        ("".join(f'[steps.s{n}]\ncommand = "x"\n' for n in range(1001)), "the limit is 1,000"),
    ],
    ids=lambda value: value[-30:],
)
def test_one_mistake_is_one_problem(refusal, text, message):
    [problem] = refusal(text).problems
    assert message in problem


def test_any_value_in_any_place_gives_storable_jobs_or_a_config_error():
    odd = ["", "a", "b", "\x1b", 0, 5, True, False, [], {}, ["a"], [{}], {"a": {}}, {"a": 1}]
    chance, accepted = random.Random(1), 0
    for _ in range(5000):
        table = tomllib.loads(A + B)
        for _ in range(chance.choice([1, 2])):
            steps = table["steps"] if isinstance(table["steps"], dict) else {}
            places = [table, steps, *(it for it in steps.values() if isinstance(it, dict))]
            value = json.loads(json.dumps(chance.choice(odd)))
            chance.choice(places)[chance.choice(list(FILE_KEYS))] = value
        try:
            jobs = build_jobs("etl", "/etl.toml", table, Settings({}))
        except ConfigError as error:
            assert all(problem.isprintable() for problem in error.problems)
        else:
            json.dumps([job.values for job in jobs])
            assert {parent for job in jobs[1:] for parent in job.depends_on} <= {*jobs[0].steps}
            assert tomllib.loads(render_job(table)) == table
            accepted += 1
    assert accepted > 100


def test_the_schema_knows_where_each_key_belongs():
    validator = jsonschema.Draft7Validator(job_schema())
    validator.validate(tomllib.loads(ETL))
    mistakes = [
        *(
            f'{A}schedule = "@daily"',
            f"{A}nice = 99",
            f"approve = true\n{A}",
            f'command = "x"\n{A}',
        ),
        *("[steps.a]", "[steps]", '[[steps]]\ncommand = "x"', 'command = "x"\nafter = "a"'),
    ]
    assert [text for text in mistakes if validator.is_valid(tomllib.loads(text))] == []


def test_for_each_implies_its_parent_in_a_plain_job(load):
    assert load('command = "x"\ndepends_on = "a"\nfor_each = "b"').depends_on == ["a", "b"]


def test_a_time_under_when_is_pointed_to_schedule(refusal):
    assert 'Did you mean "schedule"?' in str(refusal('command = "x"\nwhen = "daily"'))


@pytest.mark.parametrize("parent", ["etl", "etl:a", "etl:b"])
def test_a_cycle_through_a_file_of_steps(home, parent):
    write(home, f'depends_on = "report"\n{A}{B}')
    home.write_job("report", command="true", depends_on=parent)
    assert (
        check(home, status=1)
        == ["depends_on: etl, report wait for each other in a cycle. Remove one link"] * 2
    )
    write(home, A + B)
    assert check(home) == []
    write(home, f'depends_on = "{parent}"\n{A}{B}')
    assert check(home, "etl:a", status=1) == [
        "depends_on: a job cannot wait for itself or its own steps, which is a cycle"
    ]


def test_a_job_that_follows_a_step(home):
    write(home, ETL)
    home.write_job("report", command="true", depends_on="etl:exprot")
    assert 'Did you mean "etl:export"?' in check(home, status=1)[0]
    home.write_job("report", command="true", depends_on="etl:export")
    write(home, f"tiemout = 1\n{ETL}")
    [error] = check(home, status=1)
    assert error.startswith("tiemout")


def test_warnings_name_their_steps(home):
    steps = f'{A}{B}when = "failure"\n[steps.c]\ncommand = "/no/program"\n'
    write(home, f'env_file = "/no/file"\n{steps}')
    surprise, default, program = check(home)
    assert surprise.startswith('[steps.c] it follows the step above, which has when = "failure"')
    assert default == "steps a, b, c: env_file /no/file does not exist"
    assert program.startswith("[steps.c] command: ")
    write(home, f'{steps}after = "b"')
    assert check(home) == [program]


def test_a_plain_job_that_sets_a_variable_of_flows_still_loads(home):
    home.write_job("old", command="true", env={"SCHEDD_RESULT": "x"})
    assert check(home) == [
        "env.SCHEDD_RESULT: schedd sets this variable for each run: choose another name"
    ]


def test_a_broken_edit_keeps_every_step_and_switches_off_only_new_flows(home):
    loader = Loader()
    for text in (ETL, f'enabled = false\n{A}after = "nothing"'):
        write(home, text)
        loader.load_folder(str(home.instance.jobs), Settings({}), 0, all_=True)
    assert {name: job.enabled for name, job in loader.jobs.items()} == {
        name: name != "etl" for name in NAMES
    }


def test_commands_find_a_step_with_the_daemon_down(home):
    path = write(home, ETL)
    times = [home.run("next", name, "--json").stdout for name in ("etl", "etl:tidy")]
    assert times[0] == times[1] != "[]\n"
    assert "whatever the result" in " ".join(home.run("next", "etl:tidy").stdout.split())
    assert "holds nothing" in home.run("logs", "etl:list").stderr
    home.run("pause", "etl:list")
    assert "paused" in home.run("status", "etl:list", status=1).stdout
    assert "is a step" in home.run("remove", "etl:list", status=1).stderr
    assert "is a step" in home.run("add", "etl:list", "true", status=1).stderr
    for command in ("next", "logs", "pause", "remove", "check", "run-once"):
        assert 'Did you mean "etl:list"?' in home.run(command, "etl:lsit", status=1).stderr
    assert path.read_text() == ETL


def test_a_client_adds_a_file_of_steps(home):
    client = Client(home.instance.config)
    steps = {"b.c": {"command": "true", "env": {"user": "x"}}, "a": {"command": "true"}}
    path = client.add("etl", steps=steps, retries=1)
    assert [job.name for job in load_jobs(path, Settings({}))] == ["etl", "etl:b.c", "etl:a"]
    assert path.stat().st_mode & 0o777 == 0o600
    assert (client.exists("etl:a"), client.exists("etl:z")) == (True, False)


def test_the_daemon_finds_a_new_step_at_once_and_tells_of_a_broken_file_once(home):
    write(home, A)
    home.start()
    write(home, A + B)
    home.run("pause", "etl:b")
    write(home, f"{A}{B}tiemout = 1")
    told = home.run("reload")
    assert (told.stdout + told.stderr).count("tiemout") == 1
    home.run("resume", "etl:b")
    write(home, A)
    until(lambda: "etl:b" not in home.run("list").stdout)


@pytest.mark.parametrize(("typed", "names"), [("e", NAMES), ("etl:t", ["etl:tidy"])])
def test_the_shell_completes_steps(home, typed, names):
    write(home, ETL)
    words = {"COMP_WORDS": f"schedd logs {typed}", "COMP_CWORD": "2"}
    offered = home.run(env=home.env | words | {"_SCHEDD_COMPLETE": "zsh_complete"}).stdout
    assert [line.replace("\\", "") for line in offered.splitlines()[1::3]] == sorted(names)
