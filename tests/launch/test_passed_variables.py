import pytest

pytestmark = pytest.mark.slow


def test_a_job_gets_the_daemons_values_of_those_that_it_names_also_in_run_once(home):
    command = 'echo "<$ONE|$TWO|$THREE|${ABSENT-unset}>"'
    keys = {"pass_env": ["ONE", "TWO", "ABSENT"], "env": {"TWO": "own"}, "log_to": "stdout"}
    home.write_job("quiet", command=command, **keys)
    home.write_job("job", command=command, **keys | {"log_to": "file"})
    shell = home.env | {"ONE": "shell", "ABSENT": "shell"}
    alone = home.run("run-once", "job", env=shell)
    assert (alone.stdout, "no daemon" in alone.stderr) == ("<shell|own||shell>\n", True)

    home.start(env={"ONE": "a=b größe", "TWO": "2", "THREE": "3"})
    wanted = "<a=b größe|own||unset>\n"
    assert wanted in home.run("trigger", "job", "--wait").stdout
    assert home.run("run-once", "quiet", env=shell).stdout == wanted
    checked = home.run("check", env=shell)
    assert "the daemon has no ABSENT" in checked.stdout + checked.stderr
    assert "größe" not in home.run("run-once", "job", "--dry-run").stdout
    assert "keeps no log file" in home.run("logs", "quiet").stderr
    home.stop()
    assert not any(b"a=b gr" in it.read_bytes() for it in home.instance.state.glob("schedd.db*"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"pass_env": ["AWS_*"]}, "whole names"),
        ({"pass_env": "KEY=hunter2"}, "whole names"),
        ({"pass_env": "NOTIFY_SOCKET"}, "schedd's own"),
        ({"log_to": []}, '"file", "journal" or "stdout"'),
        ({"log_to": "journald"}, 'mean "journal"'),
    ],
)
def test_what_is_refused(home, keys, cause):
    home.write_job("job", command="true", **keys)
    done = home.run("check", status=1)
    assert cause in done.stdout + done.stderr
    assert "hunter2" not in done.stdout + done.stderr
