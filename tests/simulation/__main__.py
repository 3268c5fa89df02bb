"""Play drawn cases by their seeds, as in `python -m tests.simulation cluster-flows 17 --shrink`."""

import os
import sys
from contextlib import ExitStack, closing

import click
import pytest

from tests.cluster.servers import Server
from tests.simulation.kinds import KINDS, case_of
from tests.simulation.past_faults import FAULTS
from tests.simulation.shrinking import failure_of, shrink
from tests.support import scratch_folder


@click.command()
@click.argument("kind", type=click.Choice(list(KINDS)))
@click.argument("first", type=int)
@click.argument("last", type=int, required=False)
@click.option("--shrink", "shrinks", is_flag=True, help="Cut each failing case down.")
@click.option("--fault", type=click.Choice(list(FAULTS)), help="Put it back, and stop once found.")
def main(kind, first, last, shrinks, fault):
    """Play the seeds from FIRST to LAST, and print each that fails."""
    has_failed = False
    with ExitStack() as cleanup:
        server = None
        if KINDS[kind].is_cluster:
            folder = cleanup.enter_context(scratch_folder())
            server = cleanup.enter_context(closing(Server(folder / "redis", "appendonly no")))
        if fault:
            FAULTS[fault].put_back(cleanup.enter_context(pytest.MonkeyPatch.context()))
        for seed in range(first, (last or first) + 1):
            if failure := failure_of(case := case_of(kind, seed), server):
                has_failed = True
                click.echo(f"{kind} {seed}: {failure}")
                if shrinks:
                    case = shrink(case, failure.rule, server)
                    click.echo(f"{failure_of(case, server)}\nplay({case})")
                if fault and failure.rule == FAULTS[fault].rule:
                    break
    sys.exit(has_failed)


if os.environ.get("PYTHONHASHSEED") != "0":  # the order of a set can decide that of events
    os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
main()
