import json
import signal
import subprocess

from tests.support import SCHEDD


def texts(lines):
    return [line["text"] for line in lines if line["stream"] == "out"]


def follow(home, *arguments):
    command = [*SCHEDD, "logs", "-f", *arguments]
    return subprocess.Popen(command, env=home.env, stdout=subprocess.PIPE, text=True)


def test_across_rotated_files_by_run_and_from_the_end(home):
    home.write_job("count", command="seq 100", log_max_size="2kB", log_keep=20)
    home.write_job("other", command="true")
    home.start()
    for _ in range(2):
        home.run("trigger", "count", "--wait")
    numbers = [str(number) for number in range(1, 101)]
    assert home.instance.job_log("count").with_suffix(".log.2").exists()
    assert texts(home.json("logs", "count")) == numbers * 2
    assert texts(home.json("logs", "--run", 1)) == numbers
    assert texts(home.json("logs", "count", "-n", 3)) == ["99", "100"]
    assert len(home.run("logs", "count", "--run", 2).stdout.splitlines()) == 102
    assert "holds nothing" in home.run("logs", "other").stderr
    assert 'belongs to the job "count"' in home.run("logs", "other", "--run", 1, status=1).stderr
    assert "no run 9" in home.run("logs", "count", "--run", 9, status=1).stderr
    home.run("logs", status=2)


def test_following_shows_lines_as_they_come_and_ends_with_the_run(home):
    gate = home.path / "gate"
    home.write_job("job", command=f"echo one; until [ -e {gate} ]; do sleep .05; done; echo two")
    home.start()
    with follow(home, "job") as endless:
        run = home.run("trigger", "job").stdout.strip()
        with follow(home, "--run", run, "--json") as single:
            assert texts(json.loads(single.stdout.readline()) for _ in range(2)) == ["one"]
            gate.touch()
            assert texts(map(json.loads, single.stdout)) == ["two"]
        assert any(line.endswith(" out two\n") for line in endless.stdout)
        endless.send_signal(signal.SIGINT)
    assert (single.returncode, endless.returncode) == (0, 0)


def test_what_others_wrote_to_the_file_is_escaped_and_a_closed_pipe_is_quiet(home):
    log = home.instance.job_log("job")
    log.parent.mkdir(parents=True)
    log.write_bytes("é\ta\x1b[2J\r\x9b\u202e".encode() + b"\xff\n" + b"plain\n" * 100_000)
    done = subprocess.run(
        ["sh", "-c", '"$@" | head -2', "sh", *SCHEDD, "logs", "job"],
        env=home.env,
        capture_output=True,
    )
    assert done.stdout.decode() == "é\ta\\x1b[2J\\r\\x9b\\u202e\ufffd\nplain\n"
    assert done.stderr == b""


def test_a_name_cannot_lead_out_of_the_folder(home):
    (home.instance.logs / "jobs").mkdir(parents=True)
    home.instance.daemon_log.write_text("not a job's\n")
    assert "no job" in home.run("logs", "../schedd", status=1).stderr
