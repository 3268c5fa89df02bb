import pytest

from schedd import Client

TASKS = """
import os, time

def echo(run):
    return run.data

def fail_once(run):
    if run.attempt == 1:
        raise RuntimeError("not yet")
    return run.data

def report(run):
    run.progress({"done": 3})
    while not os.path.exists(run.data):
        time.sleep(0.02)
"""


@pytest.fixture
def client(home):
    with Client(home.path, patience=60) as client:
        yield client


@pytest.fixture
def task(home):
    """Write a job that calls one of TASKS, and is named after it."""
    (home.path / "tasks.py").write_text(TASKS)

    def write(name, **keys):
        keys = {"worker": "warm", **keys}
        home.write_job(name, entrypoint=f"tasks:{name}", workdir=str(home.path), **keys)

    return write
