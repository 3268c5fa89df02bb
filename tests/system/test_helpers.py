import os
import select
import time
from contextlib import closing

import pytest

from schedd.system.helpers import LANE_WIDTH, Call, GivenUp, Helpers
from schedd.system.mounts import Mounts
from tests.hanging import dead_mount, private_mounts
from tests.support import is_alive, until


@pytest.fixture
def helpers():
    with closing(Helpers()) as helpers:
        yield helpers


def test_a_call_gives_its_value_or_its_exception(helpers):
    assert helpers.wait(Call(len, ("x" * 10**6,), "the text")) == 10**6
    with pytest.raises(FileNotFoundError):
        helpers.wait(Call(os.stat, ("/no/such/file",), "the file"))


def test_a_call_that_takes_too_long_is_given_up_and_its_helper_ends(helpers):
    pid = helpers.wait(Call(os.getpid, (), "the pid"))
    with pytest.raises(GivenUp, match=r"^the nap did not answer within 0.1s$"):
        helpers.wait(Call(time.sleep, (600,), "the nap"), 0.1)
    until(lambda: not is_alive(pid))


def test_a_helper_that_dies_is_reported_and_replaced(helpers):
    with pytest.raises(GivenUp, match="the exit ended with no answer"):
        helpers.wait(Call(os._exit, (1,), "the exit"))
    assert helpers.wait(Call(abs, (-1,), "the number")) == 1


def test_calls_on_a_dead_mount_take_few_helpers_and_leave_other_lanes_free(scratch):
    errors = []
    with (
        private_mounts(),
        dead_mount(scratch / "dead", unkillable=True) as dead,
        closing(Helpers()) as inside,
    ):
        parent = inside.wait(Call(os.getppid, (), "the pid"))
        for number in range(50):
            call = Call(os.stat, (f"{dead}/{number}",), f"file {number}", "dead")
            inside.submit(call, 0.1, lambda _, error: errors.append(str(error)))
        assert inside.wait(Call(abs, (-1,), "the number", "other")) == 1
        while len(errors) < 50:
            select.select([inside], [], [], 0.05)
            inside.process()
        with open(f"/proc/{parent}/task/{parent}/children") as children:
            assert len(children.read().split()) == LANE_WIDTH + 1
    assert set(errors) == {f"file {number} did not answer within 0.1s" for number in range(50)}


def test_paths_onto_a_mount_are_recognised_without_touching_it(scratch):
    (scratch / "folder").mkdir()
    (scratch / "link").symlink_to("folder/../a dead one/x")
    (scratch / "absolute").symlink_to(scratch / "link")
    (scratch / "loop").symlink_to("loop")
    with private_mounts(), closing(Mounts(scratch)) as mounts:
        assert mounts.unsafe_mount(f"{scratch}/link") is None
        with dead_mount(scratch / "a dead one") as dead:
            for path in (dead, f"{dead}/a/b", f"{scratch}//./link/y", f"{scratch}/absolute"):
                assert mounts.unsafe_mount(str(path)) == str(dead)
            for path in ("/", "/bin/sh", f"{scratch}/folder", f"{dead}s", f"{scratch}/no/file"):
                assert mounts.unsafe_mount(path) is None
            assert mounts.unsafe_mount(f"{scratch}/loop") == f"{scratch}/loop"
        assert mounts.unsafe_mount(f"{scratch}/link") is None
