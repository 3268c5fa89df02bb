"""A pytest plugin that decides which tests run, in what order, and which share a worker."""

import os
from pathlib import Path

import pytest
from xdist.scheduler import LoadFileScheduling

from tests import support

# Longest first, so that no worker begins a long file when the others are nearly done.
LONG = ("vm", "slow")


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="leave out tests that are marked slow or vm, or that call need_program",
    )
    parser.addoption(
        "--passed",
        type=Path,
        metavar="FILE",
        help="leave out the tests that FILE lists, and add to it those that pass",
    )


def pytest_configure(config):
    support.is_quick = config.option.quick
    if config.option.passed and not hasattr(config, "workerinput"):
        config.pluginmanager.register(PassRecorder(config.option.passed))


class PassRecorder:
    def __init__(self, path):
        self.path, self.passed, self.others = path, set(), set()

    def pytest_runtest_logreport(self, report):
        if not report.passed:
            self.others.add(report.nodeid)
        elif report.when == "call":
            self.passed.add(report.nodeid)

    def pytest_sessionfinish(self):
        with self.path.open("a") as file:
            file.writelines(f"{test}\n" for test in sorted(self.passed - self.others))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    passed = set(support.lines_of(config.option.passed)) if config.option.passed else set()
    kept, left_out = [], []
    for item in items:
        is_wanted = item.nodeid not in passed and not (config.option.quick and _rank(item) < 0)
        (kept if is_wanted else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)

    ranks = {}
    for item in kept:
        ranks[item.path] = min(ranks.get(item.path, 0), _rank(item))
    items[:] = sorted(kept, key=lambda item: ranks[item.path])


def _rank(item):
    """Zero for a quick test, and lower for a longer one."""
    marked = (n - len(LONG) for n, name in enumerate(LONG) if item.get_closest_marker(name))
    return min(marked, default=0)


def pytest_xdist_auto_num_workers():
    """More workers than cores, since most tests spend their time waiting for a daemon."""
    return min(2 * len(os.sched_getaffinity(0)) + 1, 16)


class Scheduling(LoadFileScheduling):
    """A file's tests run in order on one worker. So do all that share the virtual machine."""

    def _split_scope(self, nodeid):
        file = super()._split_scope(nodeid)
        shares_machine = file.startswith("tests/vm/") and file != "tests/vm/test_deb.py"
        return "tests/vm" if shares_machine else file


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log)
