"""Files as people really save and type them."""

import os

import pytest

from schedd.config.job_file import load_jobs
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings

CLEAN = '# café\nschedule = "30 2 * * *"\ncommand = """\necho 日本\necho two"""\nretries = 2\n'


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace(" = ", "\t=\t"),
        CLEAN.replace("= 2", '= "2"'),
        f"\n\n{CLEAN}\n\n",
    ],
)
def test_the_same_job(load, content):
    assert load(content) == load(CLEAN)
    assert load(content).command == "echo 日本\necho two"


def test_no_break_spaces_within_a_schedule(load):
    job = load('command = "a"\nschedule = "30\u00a02 * * *"')
    assert job.timetable.next_after(0) == load(CLEAN).timetable.next_after(0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        ('command = "a"'.encode("utf-16-le"), "UTF-16"),
        ('command = "a"\n# café'.encode("cp1252"), "line 2 is not UTF-8 (byte 0xe9)"),
        (CLEAN.replace("\n", "\r"), "LF or CRLF"),
        (f"```toml\n{CLEAN}```", "Markdown fences"),
        ('command =\u00a0"a"', '`command =\\xa0"a"`. Retype or remove the no-break space'),
        ('\u200bcommand = "a"', "zero width space"),
        ("command = “echo a”", "typographic quotes"),
        ('command = "echo a”\n', "typographic quotes"),
        ("schedule = 30 2 * * *", "Put the value in quotes"),
        ('env = { A = "b", }', "Remove the comma"),
        ('env = {\n  A = "b"\n}', "on one line"),
        ("umask = 022", "Put the value in quotes"),
        ("enabled = False", "Write true or false"),
        ('command: "a"', 'key = "value"'),
        ('command = "grep \\d"', "'single quotes'"),
        ('command = "echo "a""', "'single quotes'"),
        ('command = "a"\ncommand = "b"\n', "set twice"),
        ('command = "a\nnice = 1\n', "closing quote"),
        ("command = 'a\nnice = 1\n", "line 1"),
        ('nice = 1\ncommand = """a\nb\n', "line 2"),
        ('command = "\x1b[2J"', "\\x1b[2J"),
        ('command = "a"\n[env]\nA = "b"\nuser = "web"', "env.user: a job key below the [env]"),
        ("#" * (2**20 + 1), "the limit is 1 MiB"),
        ("data = " + "[" * 500_000, "nested too deeply"),
        ("data" + ".a" * 400_000 + " = 1", "nested too deeply"),
        ("data = {a" + ".a" * 400_000 + " = 1}", "nested too deeply"),
        ("[" * 900_000, "line 1"),
        ("nice = " + "9" * 5000, "thousands of digits"),
        ("".join(f"k{n} = 1\n" for n in range(50_000)), "more mistakes"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_the_message_names_the_cause(refusal, content, message):
    error = refusal(content)
    assert message in str(error)
    assert len(str(error)) < 5000
    assert all(problem.isprintable() for problem in error.problems)


@pytest.mark.parametrize(
    "content",
    [
        "env.PASSWORD = hunter2",
        '[env]\npassword = "hunter2',
        '[env]\npassword = ["hunter2"]',
        'env = { password = "hunter2", }',
        'env = ["PASSWORD=hunter2"]',
        'env = { "PASSWORD=hunter2" = "" }',
        'env.KEY = """\npassword: hunter2\\q"""',
        'env.KEY = """\nhunter2==\x01"""',
        'nice = 1\r[env]\rpassword = "hunter2"',
        "PASSWORD=hunter2",
        'evn = { A = "hunter2" }',
        'nice = { A = "hunter2" }',
        'secrets.KEY = "~hunter2"',
        'ping = "example.org/hunter2"',
        "ping = https://example.org/hunter2",
        'notify = "slack://hunter2@channel"',
    ],
)
def test_secrets_stay_out_of_messages(refusal, content):
    assert "hunter2" not in str(refusal(f'command = "a"\n{content}'))


def test_a_line_with_no_secret_is_shown_though_others_have_one(refusal):
    assert "`timeout = 5m`" in str(refusal('env.A = "b"\ntimeout = 5m'))


@pytest.mark.parametrize(
    ("content", "disables"),
    [
        ("enabled = false\nnice = 99", True),
        ('command = "a\nenabled = false # for now\n', True),
        ("enabled = False", True),
        ("# café\nenabled = false".encode("cp1252"), True),
        ("nice = 99", False),
        ("nice = = 1\n# enabled = false", False),
        ("nice = = 1\n[data]\nenabled = false", False),
        ('nice = = 1\n[data."a b"]\nenabled = false', False),
        ('nice = = 1\nstdin = """\nenabled = false\n"""', False),
    ],
)
def test_a_broken_file_can_still_disable_its_job(refusal, content, disables):
    assert refusal(content).disables is disables


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (os.mkfifo, "regular file"),
        (os.mkdir, "regular file"),
        (lambda path: path.symlink_to("/dev/zero"), "regular file"),
        (lambda path: path.symlink_to("gone"), "a link to a file that does not exist"),
        (lambda path: path.symlink_to(path), "symbolic links"),
        (lambda path: None, "No such file"),
    ],
)
def test_what_is_no_file(scratch, make, message):
    make(scratch / "job.toml")
    with pytest.raises(ConfigError, match=message):
        load_jobs(scratch / "job.toml", Settings({}), check_trust=False)
