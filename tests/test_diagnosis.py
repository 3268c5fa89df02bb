import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import sys

import pytest

from tests.support import new_home, scratch_folder

FAULTY = '''
import signal
from schedd.cli import main
signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)
main()
'''

@pytest.fixture(scope="module")
def shared():
    with scratch_folder() as path, new_home(path / "a", is_shared=True) as home:
        home.start([sys.executable, "-c", FAULTY])
        yield home

def test_first(shared):
    shared.daemon.send_signal(10)
    shared.daemon.wait(60)
    shared.ask("status")

def test_second(shared):
    shared.ask("status")
"""


@pytest.mark.slow
def test_a_dead_daemon_fails_one_test_and_its_last_error_is_in_the_summary(scratch):
    (file := scratch / "test_shared.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.diagnosis", "-vv", file]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    *_, failure, summary = done.stdout.splitlines()
    assert " 1 failed, 1 passed in " in summary, done.stdout
    assert "[a: the daemon exited with status 1; ZeroDivisionError: division by zero at " in failure
