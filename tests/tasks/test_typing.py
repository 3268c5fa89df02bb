"""What mypy makes of a program that uses tasks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from typing import assert_type
import schedd

@schedd.task(job="shop", retries=5)
async def sync(shop_id: int, *, deep: bool = False) -> str:
    return ""

@schedd.task(job="shop")
def count(name: str) -> int:
    return 1

async def use(jobs: schedd.AsyncClient, blocking: schedd.Client) -> None:
    assert_type(sync.enqueue(7).result(), str)
    assert_type(await (await count.using(delay="1m").aenqueue("a")).aresult(), int)
    assert_type(await sync(7), str)
    assert_type(count("a"), int)
    assert_type(count.handle(1), schedd.Handle[int])
    assert_type(count.enqueue_many([count.prepare("a")])[0].result(), int)
    assert_type(await jobs.enqueue("a"), int)
    assert_type(blocking.enqueue("a", delay=1), int)
    run: schedd.Run = schedd.testing.make_run()
    sync.enqueue("7")  # arg-type
    sync.enqueue()  # call-arg
    await sync.using(unique=True).aenqueue(7, depp=True)  # call-arg
    count.prepare(1)  # arg-type
    count.using(priority="high")  # arg-type
    blocking.enqueue("a", priority="high")  # arg-type
"""


@pytest.mark.slow
def test_mypy_checks_arguments_and_knows_results(scratch):
    (scratch / "program.py").write_text(PROGRAM)
    root = Path(__file__).parents[2]
    options = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={scratch}/c"]
    command = [sys.executable, "-m", "mypy", *options, scratch / "program.py"]
    said = subprocess.run(command, cwd=root, text=True, capture_output=True).stdout
    found = [(int(n), code) for n, code in re.findall(r"(?m):(\d+): error.*\[(\S+)\]$", said)]
    lines = enumerate(PROGRAM.split("\n"), 1)
    assert found == [(n, line.partition("# ")[2]) for n, line in lines if "# " in line], said
    assert (root / "schedd/py.typed").exists()
