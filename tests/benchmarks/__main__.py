"""`make bench`: measure schedd beside its peers, and print Markdown tables."""

import json
import os
import platform
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from importlib import import_module
from statistics import median
from typing import NamedTuple

import click

import schedd
from tests.benchmarks import supplies
from tests.benchmarks.arena import SCRATCH, timed
from tests.benchmarks.packaged import KINDS, LOADS

# Section -> the module that has it, as a function of the plan that yields tables.
SECTIONS = {
    "packaged_lateness": "packaged",
    "packaged_burst": "packaged",
    "packaged_queue": "packaged",
    "lateness": "starts",
    "crowded": "starts",
    "burst": "starts",
    "python": "starts",
    "sandbox": "starts",
    "pool": "starts",
    "startup": "loading",
    "edit": "loading",
    "scale": "loading",
    "instances": "loading",
    "queue": "queues",
    "callers": "queues",
    "backlog": "pressure",
    "steps": "flows",
    "fanout": "flows",
    "wide": "flows",
    "coroutines": "workers",
    "isolated": "workers",
    "roundtrip": "round_trip",
    "imports": "round_trip",
    "flood": "pressure",
    "watch": "events",
    "stalls": "stalls",
    "commands": "commands",
    "files": "commands",
    "operations": "operations",
    "readers": "access",
    "month": "forecast",
    "cluster": "cluster",
    "fleet": "cluster",
    "web": "web",
}


class Plan(NamedTuple):
    rounds: int
    quick: bool
    only_schedd: bool
    kinds: tuple = tuple(KINDS)
    loads: tuple = LOADS

    @property
    def slots(self):
        return 6 * self.rounds

    def size(self, full):
        return full // 20 if self.quick else full

    def peers(self, *peers):
        return () if self.only_schedd else peers


def describe_machine():
    with tempfile.TemporaryFile(dir=SCRATCH, buffering=0) as file:
        syncs = [timed(lambda: (file.write(b"x"), os.fsync(file.fileno()))) for _ in range(20)]
    facts = dict(line.split(":", 1) for line in supplies.output("lscpu").splitlines())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores ({facts.get('Model name', '').strip()}, "
        f"{platform.machine()}), {gigabytes:.0f} GiB, Linux {platform.release()}, "
        f"{supplies.output('df', '--output=fstype', SCRATCH).split()[-1]} with a sync of "
        f"{median(syncs) * 1000:.2f} ms. Job files and units are in memory; state and logs are on "
        f"that disk. Load average at the start: {os.getloadavg()[0]:.1f}."
    )


def describe_versions():
    ours = [f"schedd {schedd.__version__}", f"Python {platform.python_version()}"]
    peers = sorted(supplies.versions, key=str.lower)
    return ", ".join([*ours, f"SQLite {sqlite3.sqlite_version}", *peers]) + "."


@click.command(epilog=f"Sections: {', '.join(SECTIONS)}. The default is all of them.")
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)), metavar="[SECTION]...")
@click.option(
    "--rounds", type=click.IntRange(1), help="Default: 3. A round of lateness is 6 slots."
)
@click.option("--quick", is_flag=True, help="One round at small sizes, to try the benchmarks.")
@click.option("--only-schedd", is_flag=True, help="Leave out the peers.")
@click.option(
    "--kind", multiple=True, type=click.Choice(list(KINDS)), help="Of job, in packaged_ sections."
)
@click.option("--load", type=click.Choice(LOADS), help="On the cores, in packaged_ sections.")
@click.option("--json", "json_file", type=click.File("w", lazy=False), help="Also write JSON.")
def main(sections, rounds, quick, only_schedd, kind, load, json_file):
    """Measure schedd beside its peers. Exits 1 if a measurement fails, not if a goal is missed."""
    os.umask(0o022)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    rounds, loads = rounds or (1 if quick else 3), (load,) if load else LOADS
    plan = Plan(rounds, quick, only_schedd, kind or tuple(KINDS), loads)
    results = {"plan": plan._asdict(), "machine": describe_machine(), "sections": {}}
    failed = set()
    try:
        for section in sections or SECTIONS:
            began, tables = time.monotonic(), results["sections"].setdefault(section, [])
            try:
                module = import_module(f"tests.benchmarks.{SECTIONS[section]}")
                for table in getattr(module, section)(plan):
                    print(table)
                    tables.append(table.as_json())
                    if table.has_failed:
                        failed.add(section)
            except Exception:
                traceback.print_exc()
                failed.add(section)
            print(f"{section} took {time.monotonic() - began:.0f} s\n", file=sys.stderr)
    finally:
        results |= {"versions": describe_versions(), "failed": sorted(failed)}
        print(f"### Hardware and versions\n\n{results['machine']}\n\n{results['versions']}")
        if json_file:
            json.dump(results, json_file, indent=1)
    if failed:
        sys.exit(f"Failed: {' '.join(sorted(failed))}")


if __name__ == "__main__":
    main()
