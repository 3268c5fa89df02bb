"""`schedd import-crontab` as an admin uses it."""

import os
import pwd
import tomllib

import pytest

from tests.support import need_root

ME = pwd.getpwuid(os.geteuid()).pw_name
CRONTAB = """\
# m h  dom mon dow   command
MAILTO=ops@example.org, root
DB = "shop"

# Nächtliche Sicherung
30 2 * * 1-5 cd /srv && nice -n 5 ./backup.sh $(date +\\%F)
SHELL=/bin/bash
HOME=/tmp
CRON_TZ=Asia/Tokyo
RANDOM_DELAY=15
MAILTO=""
@daily cat%one%two
"""


def written(home):
    return {path.stem: tomllib.loads(path.read_text()) for path in home.instance.jobs.iterdir()}


def load(home, text, *options, status=0, name="crontab"):
    path = home.path / name
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o755)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    path.chmod(0o644)
    return home.run("import-crontab", path, *options, status=status)


def test_each_entry_becomes_a_job_with_crons_habits(home):
    done = load(home, CRONTAB)
    backup, cat = (written(home)[name] for name in ("backup", "cat"))
    habits = {"user": ME, "overlap": "allow", "catch_up": "none", "run_on": "all"}
    assert backup.pop("env").items() >= {"PATH": "/usr/bin:/bin", "DB": "shop"}.items()
    assert backup == habits | {
        "description": "Nächtliche Sicherung",
        "schedule": "30 2 * * 1-5",
        "command": "cd /srv && nice -n 5 ./backup.sh $(date +%F)",
        "notify": ["mail:ops@example.org", "mail:root"],
        "notify_on": "output",
    }
    assert cat.pop("env")["HOME"] == "/tmp"
    assert cat == habits | {
        "schedule": "@daily",
        "timezone": "Asia/Tokyo",
        "jitter": "15m",
        "command": "cat",
        "stdin": "one\ntwo\n",
        "shell": "/bin/bash",
        "workdir": "/tmp",
    }
    assert 'line 12: the command of "cat" ends at a %' in done.stderr
    assert (home.path / "crontab").read_text() == CRONTAB
    assert (home.instance.jobs / "backup.toml").stat().st_mode & 0o777 == 0o600
    assert home.run("run-once", "cat").stdout == "one\ntwo\n"


def test_a_dry_run_prints_the_files_that_a_real_one_writes(home):
    shown = load(home, CRONTAB, "--dry-run").stdout
    assert not written(home)
    load(home, CRONTAB)
    assert all(path.read_text() in shown for path in home.instance.jobs.iterdir())


def test_importing_again_adds_only_what_is_new(home):
    twice = "* * * * * work\n* * * * * work\nDB=other\n* * * * * work\n"
    home.write_job("work", command="mine")
    load(home, twice)
    assert sorted(written(home)) == ["work", "work-2", "work-3", "work-4"]
    edited = (home.instance.jobs / "work-2.toml").rename(home.instance.jobs / "renamed.toml")
    edited.write_text(f'timeout = "1h"\n{edited.read_text()}')
    before = written(home)
    home.run("import-crontab", "-", "--run-as", ME, input=twice)
    assert written(home) == before
    load(home, f"@daily first\n{twice}")
    assert written(home).keys() - before.keys() == {"first"}


def test_an_entry_that_changed_is_not_doubled_in_silence(home):
    load(home, "A=1\n@daily one\n@daily two\n")
    done = load(home, "A=2\n@daily one\n@weekly two\n", status=1)
    assert 'line 2: it was imported as "one" with other variables' in done.stderr
    assert '"two" came from an entry that has changed or gone' in done.stderr
    assert sorted(written(home)) == ["one", "two", "two-2"]


def test_bad_lines_are_reported_by_number_and_the_rest_is_imported(home):
    text = "@daily good\n61 * * * * x\n0 0 30 2 * x\nCRON_TZ=Mars\n@daily x\n"
    done = load(home, text, status=1)
    errors = [line for line in done.stderr.splitlines() if line.startswith("error")]
    causes = [(2, "0 to 59"), (3, "never fire"), (5, "IANA")]
    for error, (number, cause) in zip(errors, causes, strict=True):
        assert f"line {number}: " in error and cause in error
    assert list(written(home)) == ["good"]


def test_a_folder_gives_what_cron_would_read(home):
    load(home, "A=1\n@daily nobody-here one\n", "--dry-run", name="etc/cron.d/a")
    folder = home.path / "etc/cron.d"
    for name, text in {"b": "two", "b.dpkg-old": "old", "c.txt": "dot", ".hidden": "x"}.items():
        (folder / name).write_text(f"@daily root {text}\n")
        (folder / name).chmod(0o644)
    report = home.json("import-crontab", folder, "--dialect", "debian")
    one, two = (written(home)[job["name"]] for job in report["jobs"])
    assert (one["user"], two["user"], two["notify"]) == ("nobody-here", "root", "mail:root")
    assert "A" not in two["env"]
    for text in ("b.dpkg-old is left out", "c.txt is left out", 'no user "nobody-here"'):
        assert text in str(report["warnings"]).replace("\\", "")
    assert report["switch_off"] == []  # this host's cron does not read that folder


def test_a_file_in_the_spool_belongs_to_the_user_it_is_named_after(home):
    load(home, "@daily work\n", name="spool/cron/crontabs/nobody")
    assert written(home)["work"]["user"] == "nobody"


def test_the_wrong_format_is_named(home):
    assert "add --system-format" in load(home, "@daily root work\n", status=1).stderr
    done = load(home, "@daily /bin/work now\n", "--system-format", status=1)
    assert "expected a user" in done.stderr
    assert not written(home)


def test_another_users_commands_do_not_become_roots(home):
    need_root()
    (path := home.path / "theirs").write_text("@daily work\n")
    os.chown(path, 65534, -1)
    assert "--run-as" in home.run("import-crontab", path, status=1).stderr
    env = home.env | {"SUDO_COMMAND": "/usr/bin/schedd import-crontab -"}
    done = home.run("import-crontab", "-", input="@daily work\n", env=env, status=1)
    assert "--run-as" in done.stderr
    (folder := home.path / "cron.d").mkdir(mode=0o755)
    path.rename(folder / "theirs")
    assert "not trusted" in home.run("import-crontab", folder, status=1).stderr
    assert not written(home)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("crontabs/root", []),
        ("crontabs/daemon", []),
        ("var/spool/cron/root", []),
        ("anywhere/tab", []),
        ("anywhere/tab", ["--system-format"]),
    ],
)
def test_a_file_that_another_user_could_have_written_is_refused(home, name, options):
    need_root()
    (path := home.path / name).parent.mkdir(parents=True, mode=0o755)
    path.write_text(f"@daily {'root ' * len(options)}work\n")
    for owner, mode, folder_owner in ((65534, 0o600, 0), (0, 0o666, 0), (0, 0o644, 65534)):
        os.chown(path, owner, -1)
        path.chmod(mode)
        os.chown(path.parent, folder_owner, -1)
        done = home.run("import-crontab", path, *options, status=1)
        assert "not trusted" in done.stderr and not done.stdout
        if not folder_owner:
            with path.open() as file:
                done = home.run("import-crontab", "-", *options, stdin=file, status=1)
            assert "not trusted" in done.stderr
    assert not written(home)


def test_a_spool_gives_no_user_anothers_rights_or_files(home):
    need_root()
    (spool := home.path / "crontabs").mkdir(mode=0o755)
    os.chown(spool, 65534, -1)
    (private := home.path / "private").write_text("TOKEN=hunter2\n@daily work\n")
    private.chmod(0o600)
    (spool / "nobody").symlink_to(private)
    assert "may not read" in home.run("import-crontab", spool, status=1).stderr
    done = home.run("import-crontab", spool, "--run-as", "root", status=1)
    assert "not the crontab of root" in done.stderr
    assert not written(home)


def test_defaults_do_not_change_the_shell_or_the_folder_and_others_are_named(home):
    home.write_settings(defaults={"shell": "bash -e", "workdir": "/srv", "timeout": "1m"})
    assert "also apply: timeout\n" in load(home, "@daily work\n").stderr
    assert written(home)["work"].items() >= {"shell": "/bin/sh", "workdir": "~"}.items()


@pytest.mark.parametrize(
    "saved",
    [
        CRONTAB.replace("\n", "\r\n"),
        CRONTAB.replace("\n", "\r"),
        "\ufeff" + CRONTAB.rstrip("\n"),
        CRONTAB.replace("30 2 * * 1-5 ", "  30\t02  *\t* 01-5\t"),
        CRONTAB.replace("two\n", "two").replace("\n", " \t\n"),
        CRONTAB.encode("latin-1"),
        CRONTAB.replace("Sicherung", "告 Зини 👩\u200d🔧 \u2028 \x0c"),
    ],
)
def test_a_crontab_is_the_same_however_it_was_saved(home, saved):
    load(home, CRONTAB)
    assert "Added 0 jobs" in load(home, saved).stdout


def test_utf_16_and_an_empty_or_missing_file_are_named(home):
    assert "has no entries" in load(home, "").stderr
    coloured = load(home, "\x1b[32m# note\x1b[0m on this very line\n", status=1).stderr
    assert "line 1: " in coloured and "\\x1b" in coloured and "\x1b" not in coloured
    assert "save it as UTF-8" in load(home, CRONTAB.encode("utf-16"), status=1).stderr
    assert "No such file" in home.run("import-crontab", home.path / "none", status=1).stderr
