"""`import-timers` on unit files. tests/vm/test_timers.py has it under a real systemd."""

import subprocess

import pytest

from tests.support import need_root
from tests.timers import samples

SANDBOX = "User=nobody\nProtectSystem=strict\nProtectHome=yes\nPrivateTmp=yes\n"


def test_the_commands_get_what_systemd_gave_them(units):
    for name, text in samples.unit_files(units.folder).items():
        units.write(name, text)
    units.write("variables", samples.VARIABLES)
    units.write("record", samples.RECORD).chmod(0o755)
    report = units.call(units.folder / f"{samples.NAME}.timer")
    assert report["warnings"] == [] and not report["jobs"][0]["starts_service"]
    assert units.table(samples.NAME)["description"] == "Sample for a/b-c"
    units.home.run("run-once", samples.NAME)
    assert (units.folder / "seen").read_text() == samples.SEEN


def test_a_script_that_splits_a_variable_can_still_be_read(units):
    line = r"""ExecStart=/bin/sh -c 'printf "[%%s]" "$$@" `echo x` \\\\' sh $A ${A}"""
    table, _ = units.imported(f"""Environment='A="a b" c'\n{line}""")
    assert "'\"'\"'" not in table["command"].splitlines()[-1]
    assert units.home.run("run-once", "sample").stdout == '[a b][c]["a b" c][x][\\]'


@pytest.mark.parametrize(
    ("service", "status", "printed"),
    [
        ("ExecStart=sh -c 'exit 4'\nExecStart=echo late", 4, ""),
        ("ExecStartPre=false\nExecStart=echo late", 1, ""),
        ("SuccessExitStatus=3\nExecStart=sh -c 'exit 4'\nExecStartPost=echo late", 4, ""),
        ("ExecStart=echo 'a\\\\nb'\nExecStart=-false", 0, "a\\nb\n"),
        ("Environment='A=* b'\nExecStart=printf [%%s] $A", 0, "[*][b]"),
    ],
)
def test_the_first_failure_ends_the_run_with_its_status(units, service, status, printed):
    table, _ = units.imported(service)
    script = ["/bin/sh", "-c", table["command"]]
    done = subprocess.run(script, env=table.get("env", {}), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, printed)


@pytest.mark.parametrize(
    ("service", "keys"),
    [
        ("ExecStart=/opt/x 'a b' $$5", {"command": ["/opt/x", "a b", "$5"], "workdir": "/"}),
        ("ExecStart=/a\nExecStart=\nExecStart=+/b", {"command": ["/b"]}),
        (
            "User=nobody\nGroup=1\nWorkingDirectory=~\nPrivateTmp=no",
            {"user": "nobody", "group": "1", "workdir": "~"},
        ),
        ("TimeoutSec=1h 30min\nTimeoutStopSec=5", {"timeout": "1h30m", "kill_after": "5s"}),
        ("TimeoutStartSec=infinity\nRuntimeMaxSec=5", {"timeout": None, "kill_after": "1m30s"}),
        ("Type=simple\nTimeoutStartSec=1\nRuntimeMaxSec=1M", {"timeout": "30d10h30m"}),
        (
            "MemoryMax=1.5G\nCPUQuota=50%\nTasksMax=infinity\nLimitNOFILE=4096:4096",
            {"memory_max": "1.5G", "cpu_max": "50%", "tasks_max": None, "open_files_max": 4096},
        ),
        ("IOSchedulingClass=2\nIOSchedulingPriority=7", {"io_priority": "best-effort:7"}),
        ("IOSchedulingClass=idle\nIOSchedulingPriority=7", {"io_priority": "idle"}),
        ("SuccessExitStatus=DATAERR 2", {"success_codes": [0, 2, 65]}),
        ("Restart=on-failure\nRestartSec=2min", {"retries": 4, "retry_delay": "2m"}),
        (
            f"{SANDBOX}ReadWritePaths=/srv -/absent\nPrivateNetwork=yes\nProtectClock=yes",
            {"sandbox": True, "writable": ["/srv"], "network": False},
        ),
    ],
)
def test_a_setting_becomes_a_key(units, service, keys):
    table, report = units.imported(service)
    assert report["jobs"][0]["unmatched"] == []
    assert {key: table.get(key) for key in keys} == keys


@pytest.mark.parametrize(
    ("timer", "keys"),
    [
        (
            "OnCalendar=Mon..Fri 02:30\nOnCalendar=weekly\nRandomizedDelaySec=6000",
            {"on_calendar": ["Mon..Fri 02:30", "weekly"], "jitter": "1h40m", "catch_up": "none"},
        ),
        (
            "OnBootSec=1\nOnCalendar=\nOnCalendar=daily\nPersistent=yes",
            {"schedule": None, "catch_up": "latest", "catch_up_within": "3650d"},
        ),
        (
            "OnBootSec=5min\nOnUnitInactiveSec=900",
            {"schedule": ["15m after each run", "5m after boot"], "on_calendar": None},
        ),
        ("OnUnitActiveSec=1d", {"schedule": "every 1d"}),
    ],
)
def test_the_times_are_carried_over(units, timer, keys):
    table, _ = units.imported(timer=timer)
    assert {key: table.get(key) for key in keys} == keys


@pytest.mark.parametrize(
    ("service", "unit", "named"),
    [
        ("PrivateTmp=yes", "", "PrivateTmp="),
        ("CapabilityBoundingSet=", "", "CapabilityBoundingSet="),
        ("SettingOfALaterRelease=no", "", "SettingOfALaterRelease="),
        (f"{SANDBOX}SystemCallFilter=@basic-io", "", "SystemCallFilter="),
        (f"{SANDBOX}ReadWritePaths=/srv\nReadOnlyPaths=/srv/keys", "", "ReadOnlyPaths=/srv/keys"),
        (f"{SANDBOX}ProtectHome=read-only", "", "ProtectHome="),
        (f"{SANDBOX}User=root", "", "ProtectHome="),
        (f"{SANDBOX}WorkingDirectory=/home/app", "", "ProtectHome="),
        ("User=nobody\nExecStart=+/bin/true", "", "the prefix + in ExecStart="),
        ("ExecStart=@/bin/sh name", "", "the prefix @ in ExecStart="),
        ("ExecStart=/bin/echo %b", "", "only systemd can fill in %b"),
        ("ExecStopPost=/bin/true", "", "ExecStopPost="),
        ("Type=forking", "", "Type=forking"),
        ("MemoryMax=10%", "", "MemoryMax="),
        ("MemoryMax=1K", "", "memory_max"),
        ("LimitNOFILE=100:200", "", "LimitNOFILE="),
        ("EnvironmentFile=/etc/app/*.env", "", "EnvironmentFile=/etc/app/*.env"),
        ("EnvironmentFile=-/srv/e\nExecStartPre=/bin/make-env /srv/e", "", "a command may make"),
        ("KillMode=process", "", "KillMode=process"),
        ("", "OnFailure=mail@%n.service", "OnFailure="),
        ("", "Requires=db.service\nRequires=", "Requires=db.service"),
        ("", "WorkingDirectory=/srv", "WorkingDirectory="),
        ("User=nobody", "ConditionFileIsExecutable=/opt/x", "ConditionFileIsExecutable="),
    ],
)
def test_what_a_job_cannot_have_is_named_and_left_to_the_service(units, service, unit, named):
    table, report = units.imported(service, unit=unit)
    assert "unit=sample.service\n" in table["command"] and "sandbox" not in table
    assert named in report["warnings"][0] and report["jobs"][0]["starts_service"]


def test_what_differs_is_named_in_the_report_and_in_the_file(units):
    _, report = units.imported(
        "SyslogIdentifier=x\nno assignment",
        timer="OnCalendar=daily\nWakeSystem=yes\nOnClockChange=no",
        unit="After=network-online.target db.service\nWants=network-online.target sample.timer",
    )
    text = (units.home.instance.jobs / "sample.toml").read_text()
    for named in ("SyslogIdentifier=", "WakeSystem=", "After=db.service", "line 8"):
        assert named in " ".join(report["warnings"]) and named in text
    assert len(report["warnings"]) == 4


@pytest.mark.parametrize(
    ("service", "status"),
    [
        ("ExecCondition=sh -c 'exit 254'", 75),
        ("ExecCondition=sh -c 'exit 255'", 126),
        ("ExecCondition=sh -c 'kill -9 $$$$'", 137),
        ("SuccessExitStatus=3\nExecCondition=sh -c 'exit 255'\nExecCondition=true", 126),
        ("ExecCondition=-sh -c 'exit 255'", 0),
    ],
)
@pytest.mark.slow
def test_a_condition_that_gives_no_answer_fails_the_run(units, service, status):
    units.imported(service)
    assert units.home.run("run-once", "sample", status=None).returncode == status


def test_a_condition_skips_the_run_and_an_assertion_fails_it(units):
    unit = f"ConditionPathExists={units.folder}/a\nAssertPathIsDirectory={units.folder}/b"
    table, _ = units.imported(unit=unit)
    assert subprocess.run(table["only_if"]).returncode == 1
    done = subprocess.run(table["command"], shell=True, capture_output=True, text=True)
    assert done.returncode == 1 and "AssertPathIsDirectory=" in done.stderr
    units.write("a", "")
    units.write("b/c", "")
    assert subprocess.run(table["only_if"]).returncode == 0
    assert subprocess.run(table["command"], shell=True).returncode == 0


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("bad.timer", "[Timer]\nOnCalendar=often", "on_calendar"),
        ("bad.timer", "[Timer]\nOnBootSec=soon", "line 2: expected a time span"),
        ("bad.timer", "OnCalendar=daily", "has no OnCalendar="),
        ("bad.timer", "[Timer\nOnCalendar=daily", "line 1: expected a section"),
        ("bad.timer", "[Timer]\nOnCalendar=daily\nUnit=other.service", "no other.service"),
        ("bad.timer", "[Timer]\nOnCalendar=daily\nUnit=../x.service", "not the name of a unit"),
        ("bad.service", "[Service]\nUser=nobody", "no ExecStart="),
        ("bad.service", "[Service]\nExecStart=/a\nExecStart=/b", "needs Type=oneshot"),
        ("bad.service", "[Service]\nExecStart=/a 'b", "line 2: a quote is not closed"),
        ("bad.service", "[Service]\nExecStart=./a", "needs a full path"),
        ("bad.service", "[Unit]\nRefuseManualStart=1\n[Service]\nExecStart=/a", "RefuseManual"),
    ],
)
def test_a_timer_that_cannot_be_imported_does_not_hold_up_the_others(units, file, text, cause):
    units.pair("good")
    units.pair("bad")
    units.write(file, text)
    report = units.call(units.folder, status=1)
    assert [job["name"] for job in report["jobs"]] == ["good"]
    [error] = report["errors"]
    assert error.startswith("bad.timer: ") and cause in error


def test_a_file_as_windows_saves_it_gives_the_same_job(units):
    text = "[Service]\nExecStart = /opt/x \\\n  y\n"
    units.pair("plain"), units.write("plain.service", text)
    units.pair("saved"), units.write("saved.service", "\ufeff" + text.replace("\n", "\r\n"))
    units.call(units.folder)
    assert units.table("saved") == units.table("plain")
    assert units.table("plain")["command"] == ["/opt/x", "y"]


def test_importing_again_adds_nothing_and_tells_of_a_change(units):
    units.home.write_job("sample", command="true")
    timer, jobs = units.pair("sample"), units.home.instance.jobs
    assert units.call(timer, "--dry-run")["jobs"][0]["new"] and len(list(jobs.iterdir())) == 1
    assert units.call(timer, timer.with_suffix(".service"))["jobs"][0]["name"] == "sample-timer"
    assert "enabled" not in units.table("sample-timer")
    (jobs / "sample-timer.toml").rename(jobs / "renamed.toml")
    units.write("sample.service.d/more.conf", "[Service]\nPrivateTmp=yes")
    report = units.call(timer)
    assert [(job["name"], job["new"]) for job in report["jobs"]] == [("renamed", False)]
    assert "have changed since" in report["warnings"][0]


def test_root_does_not_import_what_another_user_could_have_written(units):
    need_root()
    timer = units.pair("sample")
    units.write("sample.service.d/more.conf", "[Service]\nUser=root").chmod(0o666)
    assert "more.conf is not trusted" in units.call(timer, status=1)["errors"][0]
