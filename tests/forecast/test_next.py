"""`schedd next` gives the times at which jobs then start."""

import json

from schedd.text import from_iso
from tests.simulation.host import NOON
from tests.simulation.world import World


def test_it_includes_jitter_and_the_turn_in_a_pool(scratch):
    def coming(*words):
        return json.loads(host.command("next", *words, "--json").stdout)

    def check(seconds):
        one, every, before = coming("c", "-n", 1), coming("-n", 30), host.now
        host.run_for(seconds)
        starts = sorted((int(it.started), it.job) for it in host.starts if it.started > before)
        assert len(starts) > 4
        assert [(from_iso(it["time"]), it["job"]) for it in every][: len(starts)] == starts
        assert from_iso(one[0]) == next(time for time, job in starts if job == "c")

    with World(scratch) as world:
        host = world.add_host()
        for name in "abc":
            host.write(name, schedule="*/6 * * * *", spread="pool")
        host.write("late", schedule="*/6 * * * *", jitter="5m")
        host.run_for(10)
        check(780)  # the jobs are newer than this cycle's slot
        assert host.now - NOON < 720 + 120
        check(600)  # b and c have yet to take their turns for the last slot
        assert "4m after its slot" in host.command("next", "c").stdout
