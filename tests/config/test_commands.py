"""check, next, add and remove, with no daemon."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from schedd.config import advice
from schedd.config.advice import may_pile_up
from schedd.config.job import Job
from schedd.config.job_file import build_job
from schedd.config.settings import Settings
from schedd.control.forecast.forecasts import pile_up
from tests.support import SCHEDD

ROOT = Path(__file__).parents[2]
FROM_2030 = ("--after", "2030-01-01 00:00", "--timezone", "UTC")


def by_file(findings):
    return sorted((Path(each["file"]).name, each["message"].split()[0]) for each in findings)


def test_the_examples_draw_no_remark(home):
    shutil.copytree(ROOT / "jobs.d", home.instance.jobs, dirs_exist_ok=True)
    for path in [home.instance.jobs, *home.instance.jobs.rglob("*")]:
        path.chmod(0o755)
    report = home.json("check")
    assert "heartbeat" in report["jobs"]
    assert report["errors"] == report["warnings"] == []


def test_the_examples_in_the_docs_are_valid(home):
    def blocks(page):
        return re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"))

    (home.instance.jobs / "report.toml").write_text(blocks("job-files.md")[0])
    for block in blocks("settings.md"):
        home.instance.settings_file.write_text(block)
        assert home.json("check")["jobs"] == ["report"]


def test_check_tells_errors_from_warnings(home):
    home.write_job("broken", command="true", nice=99, usr="a")
    home.write_job("child", command="true", depends_on="broken")
    home.write_job("orphan", command="true", depends_on="gone")
    home.write_job("uneven", command="no-such-program", schedule="*/7 * * * *")
    (home.instance.jobs / "forgotten").touch()
    report = home.json("check", status=1)
    assert (report["ok"], report["jobs"]) == (False, ["child", "uneven"])
    assert by_file(report["errors"]) == [
        ("broken.toml", "nice"),
        ("broken.toml", "usr:"),
        ("orphan.toml", "depends_on"),
    ]
    assert by_file(report["warnings"]) == [
        ("forgotten", "ignored:"),
        ("uneven.toml", "command:"),
        ("uneven.toml", "schedule:"),
    ]
    done = home.run("check", "uneven", "child")
    assert done.stdout == "2 valid jobs, 0 errors, 2 warnings\n"
    assert "uneven.toml: warning: command: there is no program" in done.stderr


def test_check_of_drafts(home, scratch):
    home.write_job("parent", command="true", depends_on="cycle")
    (scratch / "child.toml").write_text('command = "true"\ndepends_on = "parent"')
    (scratch / "child.toml").chmod(0o666)
    (scratch / "cycle.toml").write_text('command = "true"\ndepends_on = "parent"')
    (scratch / "schedd.toml").write_text("max_running = 5")
    home.run("check", "child.toml", "schedd.toml", cwd=scratch)
    assert "in a cycle" in home.run("check", scratch / "cycle.toml", status=1).stderr
    assert "No such file" in home.run("check", scratch / "gone.toml", status=1).stderr


def test_broken_settings_are_blamed_once(home):
    home.write_settings(max_running=0, channels={"ops": "mail:root"})
    home.write_job("a", command="true", notify="ops")
    assert by_file(home.json("check", status=1)["errors"]) == [("schedd.toml", "max_running")]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"command": "echo\u00a0a"}, "no-break"),
        ({"data": '{"schedule":"@daily"}'}, "above the [data] header"),
        ({"end_at": 1e9}, "has no effect"),
        ({"command": "echo “a b”"}, "typographic"),
    ],
)
def test_warnings(values, message):
    [warning] = advice.job_warnings(Job("a", "", {"command": "true", **values}), 0)
    assert message in warning


def test_a_pile_up_counts_frequent_jobs_too():
    def jobs(count, schedule, **values):
        values |= {"schedule": [schedule], "timezone": "UTC"}
        return [Job(f"{schedule}{n}", "", values) for n in range(count)]

    crowd = jobs(3, "0 3 * * *") + jobs(2, "* * * * *")
    assert pile_up(crowd, Settings({}), 0).startswith("5 jobs pile up at")
    assert pile_up(crowd[1:] + jobs(9, "0 3 * * *", jitter=60), Settings({}), 0) is None
    # Of 300 jobs in an hour, some minute has five. H is already what the warning would advise.
    assert pile_up(jobs(300, "H 4 * * *"), Settings({}), 0) is None
    assert pile_up(crowd + jobs(300, "H 4 * * *"), Settings({}), 0).startswith("5 jobs pile up at")
    assert pile_up(jobs(100, "0 H * * *"), Settings({}), 0)


def test_next_of_a_schedule_or_a_job(home):
    home.write_job("tokyo", command="true", schedule="0 9 * * *", timezone="Asia/Tokyo")
    times = home.json("next", "every 6 hours", "-n", 2, *FROM_2030)
    assert times == ["2030-01-01T06:00:00+00:00", "2030-01-01T12:00:00+00:00"]
    assert home.json("next", "tokyo", "-n", 1, *FROM_2030) == ["2030-01-02T00:00:00+00:00"]
    lines = home.run("next", "tokyo", "--after", "2030-01-01").stdout.splitlines()
    assert "09:00" in lines[0]
    assert lines[1].startswith("Tue 2030-01-01 09:00:00 JST")
    assert 'Did you mean "tokyo"' in home.run("next", "tokio", status=1).stderr
    assert "minute" in home.run("next", "61 * * * *", status=1).stderr
    assert "Asia/Tokyo" in home.run("next", "@daily", "--timezone", "tokyo", status=2).stderr


def test_next_of_all_jobs(home):
    home.write_job("often", command="true", schedule="*/20 * * * *", timezone="UTC")
    home.write_job("hourly", command="true", schedule="50 * * * *", timezone="UTC")
    home.write_job("off", command="true", schedule="* * * * *", enabled=False)
    home.write_job("broken")

    def runs(*options):
        return [(r["job"], r["time"][11:16]) for r in home.json("next", *options, *FROM_2030)]

    assert runs() == [("often", "00:20"), ("hourly", "00:50")]
    assert runs("-n", 3) == [("often", "00:20"), ("often", "00:40"), ("hourly", "00:50")]
    assert "1 broken file" in home.run("next").stderr


def test_add_and_remove(home, scratch):
    sets = ["nice=5", "umask=027", "description=123", 'data={"a": [1]}', "lock=false"]
    options = ["--schedule", "@daily", "--env", "A=1.10", "--workdir", "."]
    options += [f"--set={each}" for each in sets]
    added = home.run("add", "a", *options, "--", "ls", "-l", "a b", cwd=scratch)
    assert "next due at" in added.stdout
    path = home.instance.jobs / "a.toml"
    assert tomllib.loads(path.read_text()) == {
        "schedule": "@daily",
        "command": ["ls", "-l", "a b"],
        "workdir": str(scratch),
        "env": {"A": "1.10"},
        "nice": 5,
        "umask": "027",
        "description": "123",
        "data": {"a": [1]},
        "lock": False,
    }
    assert "--replace" in home.run("add", "a", "--", "true", status=1).stderr
    home.run("add", "a", "--replace", "--", "ls | wc")
    assert path.read_text() == 'command = "ls | wc"\n'
    assert "minute" in home.run("add", "b", "--schedule", "61 * * * *", "ls", status=1).stderr
    home.run("remove", "a")
    assert "no job" in home.run("remove", "a", status=1).stderr
    assert list(home.instance.jobs.iterdir()) == []


def test_non_latin_names_in_an_ascii_locale(home):
    home.env |= {"LC_ALL": "C"}
    home.run("add", "резерв", "--schedule", "@daily", "--workdir", "/日本", "echo é")
    assert home.json("check")["jobs"] == ["резерв"]
    assert "резерв" in home.run("next", encoding="utf-8").stdout
    home.write_job("plain", command="true", workdir="/日本")
    home.env |= {"PYTHONUTF8": "0"}
    assert home.json("check")["jobs"] == ["plain", "резерв"]
    assert home.run("check", encoding="utf-8").stderr.count("there is no folder /日本") == 2


def test_status_names_the_variables_of_pass_env(home):
    home.write_job("a", command="true", pass_env=["SHOP_NAME"])
    assert "SHOP_NAME" in home.run("status", "a", status=1).stdout


@pytest.mark.parametrize(
    ("fifth", "is_possible"),
    [
        ({"schedule": "0 4 * * *"}, False),
        ({}, False),
        ({"schedule": "every 7m"}, True),
        ({"schedule": ["0 4 * * *", "0 3 * * 1"]}, True),
        ({"schedule": "0 4 * * *", "timezone": "Europe/Berlin"}, True),
        ({"on_calendar": "04:00 Europe/Berlin"}, True),
        ({"depends_on": "other"}, True),
    ],
)
def test_a_pile_up_is_forecast_only_if_five_jobs_may_share_a_time(fifth, is_possible):
    tables = [*[{"schedule": "0 3 * * *"}] * 4, fifth]
    jobs = [build_job("a", "/a.toml", {"command": "true", **it}, Settings({})) for it in tables]
    assert may_pile_up(jobs) == is_possible


def test_checking_plain_jobs_imports_nothing_for_other_kinds(home):
    for hour in range(6):
        home.write_job(f"j{hour}", command="true", schedule=f"0 {hour + 4} * * *")
    arguments = [sys.executable, "-X", "importtime", *SCHEDD[1:], "check", "--strict"]
    done = subprocess.run(arguments, env=home.env, capture_output=True, text=True, check=True)
    assert "schedd.launch.preflight" in done.stderr
    assert not [it for it in ("engine", "crontab.lines", "python_check") if it in done.stderr]
