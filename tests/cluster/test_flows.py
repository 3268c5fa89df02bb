"""Flows on three hosts, with a simulated clock and network and a real Redis."""

from collections import Counter
from contextlib import closing

import pytest

from schedd.control import reports
from schedd.control.reports.audit_record import actions_on_run
from schedd.errors import Conflict
from tests.cluster.servers import PREFIX, Server
from tests.simulation.host import NOON
from tests.simulation.network import Network
from tests.simulation.runner import Behaviour
from tests.simulation.world import World, taking
from tests.support import scratch_folder

LEASE = 16
ITEMS = ["x", "y", "z"]
DIAMOND = {
    "list": {},
    "each": {"for_each": "list", "concurrency": 2},
    "side": {"after": ["list"]},
    "load": {"after": ["each", "side"]},
    "tidy": {"when": "always"},
}
EVERY_RUN = [("etl:each", it) for it in ITEMS] + [
    (f"etl:{it}", None) for it in ("list", "side", "load", "tidy")
]
NIGHTLY = "1 12 * * *"  # a minute after the world begins


class Fleet:
    def __init__(self, world, server):
        self.world, self.network, self.server = world, Network(world, server), server
        self.failing, self.seconds, self.items = set(), 2, ITEMS
        world.behave = self._behave
        self.hosts = [
            world.add_host(name, cluster={"url": server.url, "host": name, "lease": LEASE})
            for name in "abc"
        ]

    def __iter__(self):
        return iter(self.hosts)

    def _behave(self, process):
        if {process.job, (process.job, str(process.data))} & self.failing:
            return Behaviour(self.seconds, "failed")
        result = self.items if process.job.endswith("list") else f"{process.job} {process.data}"
        return Behaviour(self.seconds, result=result)

    def write(self, name, on=None, **keys):
        for host in on or self:
            host.write(name, **keys)
        self.world.run_for(1)

    def starts(self, job=None):
        return [it for it in self.world.starts if job in (None, it.job)]

    def counts(self):
        return Counter((it.job, it.data) for it in self.starts())

    def await_start(self, job, count=1):
        assert self.world.tasks.wait(lambda: len(self.starts(job)) >= count, self.world.now + 200)
        self.world.run_for(0.1)
        return self.starts(job)[count - 1].host

    def others(self, host):
        return [it for it in self if it is not host]

    def flow_keys(self):
        kinds = "flow", "flows", "inputs", "taken", "held", "room"
        return [it for it in self.server.key_names() if it.partition(":")[0] in kinds]


@pytest.fixture(scope="module")
def server():
    with scratch_folder() as folder, closing(Server(folder / "redis")) as server:
        yield server


@pytest.fixture
def fleet(scratch, server):
    with World(scratch) as world:
        yield Fleet(world, server)
        assert [it for host in world.hosts for it in host.log if "traceback" in str(it)] == []


def states(host, job):
    return [run["state"] for run in host.runs(job)]


def steps(host, job="etl"):
    flow = host.report(reports.show_flow, host.runs(job)[-1]["id"])
    return {step["job"]: step["state"] for step in flow["steps"]}


def begin(fleet, how):
    if how == "schedule":
        return
    (fleet.hosts[0].enqueue if how == "enqueue" else lambda job: fleet.hosts[0].call(how, job))(
        "etl"
    )


def test_a_flow_runs_on_one_host_and_shows_on_all(fleet):
    fleet.write("etl", schedule=NIGHTLY, steps=DIAMOND)
    fleet.world.run_for(90)
    assert fleet.counts() == Counter(EVERY_RUN)
    (owner,) = {it.host for it in fleet.starts()}
    (name,) = {it.flow for it in fleet.starts()}
    for host in fleet:
        flow = host.report(reports.show_flow, name)
        assert (flow["state"], flow["host"]) == ("succeeded", owner.name)
        assert set(steps(host).values()) == {"succeeded"}
        assert [run["slot"] for run in host.runs("etl:load")] == [flow["slot"]]
        items = next(step["items"] for step in flow["steps"] if step["items"])
        assert items["counts"] == ({"succeeded": 3} if host is owner else {})
        assert len(host.runs("etl:each")) == (3 if host is owner else 1)
    assert fleet.flow_keys() == []


@pytest.mark.parametrize("how", ["schedule", "trigger", "enqueue"])
@pytest.mark.parametrize("accident", ["power", "cut", "freeze"])
@pytest.mark.parametrize(("step", "count"), [("list", 1), ("each", 3), ("load", 1), ("tidy", 1)])
def test_another_host_goes_on_with_the_flow(fleet, how, accident, step, count):
    keys = {"schedule": NIGHTLY} if how == "schedule" else {}
    fleet.write("etl", steps=DIAMOND, retries=1, retry_delay="1s", notify="ops", **keys)
    begin(fleet, how)
    owner = fleet.await_start(f"etl:{step}", count)
    before = fleet.counts()
    cut_short = Counter((it.job, it.data) for it in fleet.world.alive())
    if accident == "freeze":
        owner.freeze_for(LEASE + 4)
    else:
        owner.cut_power() if accident == "power" else fleet.network.cut_off.add(owner)
        fleet.world.run_for(LEASE + 4)
        owner.start() if accident == "power" else fleet.network.cut_off.clear()
    fleet.world.run_for(40)

    assert fleet.counts() == Counter(EVERY_RUN) + cut_short
    assert sum(it.host is owner for it in fleet.starts()) == before.total()
    assert len({it.flow for it in fleet.starts()}) == 1
    assert fleet.starts("etl:load")[-1].inputs["results"] == {
        "list": ITEMS,
        "each": [f"etl:each {it}" for it in ITEMS],
        "side": "etl:side None",
    }
    for host in fleet:
        assert states(host, "etl") == states(host, "etl:load") == ["succeeded"]
        assert set(steps(host).values()) == {"succeeded"}
        assert host.failing() == set()
    assert fleet.world.messages() == fleet.flow_keys() == []


def test_a_lost_step_with_no_retry_fails_the_flow_once_and_can_be_retried(fleet):
    fleet.write("etl", steps=DIAMOND, notify="ops")
    begin(fleet, "trigger")
    owner = fleet.await_start("etl:load")
    owner.cut_power()
    fleet.world.run_for(LEASE + 10)
    owner.start()
    fleet.world.run_for(10)
    assert fleet.counts() == Counter(EVERY_RUN)
    ((_, message),) = fleet.world.messages()
    assert "step load was lost: a went silent" in str(message)
    for host in fleet:
        assert (states(host, "etl"), states(host, "etl:load")) == (["failed"], ["lost"])
    owner.call("retry", "etl")
    fleet.world.run_for(10)
    assert fleet.counts() - Counter(EVERY_RUN) == {("etl:load", None): 1, ("etl:tidy", None): 1}
    for host in fleet:
        assert states(host, "etl") == states(host, "etl:load") == ["succeeded"]


def test_no_second_flow_starts_while_the_first_changes_hands(fleet):
    fleet.write("etl", steps={"one": {}, "two": {}}, retries=1, retry_delay="1s")
    fleet.hosts[0].enqueue("etl", 2)
    fleet.await_start("etl:one").cut_power()
    fleet.world.run_for(LEASE + 20)
    flows = [it.flow for it in fleet.starts()]
    assert flows == [flows[0]] * 3 + [flows[-1]] * 2
    assert flows[0] != flows[-1]


@pytest.mark.parametrize("accident", ["outage", "stop"])
def test_a_nightly_step_that_nothing_could_replace_is_left_to_finish(fleet, accident):
    fleet.seconds = 100
    fleet.write("etl", schedule=NIGHTLY, steps={"dump": {}, "load": {}})
    owner = fleet.await_start("etl:dump")
    fleet.world.run_for(2)
    if accident == "stop":
        owner.down_for(150)
    else:
        fleet.network.is_up = False
        fleet.world.run_for(150)
        fleet.network.is_up = True
    fleet.world.run_for(120)
    assert [(it.host, it.outcome) for it in fleet.starts()] == [(owner, "succeeded")] * 2
    assert [states(host, "etl") for host in fleet] == [["succeeded"]] * 3


@pytest.mark.parametrize("end", ["timeout", "cancel"])
def test_the_flow_of_a_dead_host_is_kept_only_so_long(fleet, end):
    fleet.seconds = 30
    plan = {"dump": {"timeout": "60s" if end == "timeout" else "5h"}, "tidy": {"when": "always"}}
    fleet.write("etl", schedule=NIGHTLY, steps=plan)
    owner = fleet.await_start("etl:dump")
    fleet.world.run_for(2)
    owner.cut_power()
    fleet.world.run_for(55)
    assert fleet.starts("etl:tidy") == []
    if end == "cancel":
        fleet.others(owner)[0].call("cancel", "etl")
    fleet.world.run_for(100)
    assert len(fleet.starts("etl:tidy")) == 1
    assert [states(host, "etl") for host in fleet.others(owner)] == [["failed"]] * 2


@pytest.mark.parametrize("keys", [{}, {"steps": {"dump": {}, "load": {}}}], ids=["job", "steps"])
@pytest.mark.parametrize("is_dead", [True, False])
def test_another_host_tells_of_a_silent_host_that_keeps_its_permit(fleet, keys, is_dead):
    fleet.seconds, running = 60, "etl:dump" if keys else "etl"
    fleet.write("etl", schedule=NIGHTLY, notify="ops", **keys)
    owner = fleet.await_start(running)
    fleet.world.run_for(2)
    owner.cut_power() if is_dead else owner.kill()
    fleet.world.run_for(LEASE + 5)
    words, others = f"{owner.name} went silent while it was running {running}", fleet.others(owner)
    ((_, message),) = fleet.world.messages()
    assert words in str(message) and "schedd cancel etl" in str(message)
    assert all(words in host.health()["faults"][0] for host in others)
    fleet.seconds = 1
    if is_dead:
        others[0].call("cancel", "etl")
        fleet.world.run_for(5)
        others[0].call("retry", "etl")
    else:
        owner.start()
    fleet.world.run_for(60)
    assert len(fleet.starts(running)) == 1 + is_dead
    for host in others:
        assert states(host, "etl") == ["succeeded"] and host.health()["ok"]


def test_a_cancel_that_the_owner_never_heard_of_holds(fleet):
    fleet.write("etl", steps=DIAMOND, retries=1)
    begin(fleet, "trigger")
    fleet.await_start("etl:list").cut_power()
    fleet.hosts[1].call("cancel", "etl")
    fleet.world.run_for(LEASE + 60)
    assert [it.job for it in fleet.starts()] == ["etl:list", "etl:tidy"]
    assert states(fleet.hosts[1], "etl") == ["cancelled"]


@pytest.mark.parametrize("how", ["trigger", "enqueue"])
@pytest.mark.parametrize("is_owner_dead", [False, True])
def test_a_retry_on_every_host_is_done_once(fleet, how, is_owner_dead):
    fleet.write("etl", steps=DIAMOND)
    fleet.failing = {("etl:each", "y")}
    begin(fleet, how)
    fleet.world.run_for(20)
    assert all(host.job("etl:each")["last_failure"] for host in fleet)
    owner, before, fleet.failing = fleet.starts()[0].host, fleet.counts(), set()
    asked = fleet.others(owner) if is_owner_dead else fleet.hosts
    if is_owner_dead:
        owner.cut_power()
    fleet.network.is_up = False
    for host in asked:
        assert host.call("retry", host.runs("etl")[0]["id"]) == 1
        assert states(host, "etl") == ["waiting"]
    fleet.network.is_up = True
    fleet.world.run_for(LEASE + 20)
    if is_owner_dead:
        owner.start()
        fleet.world.run_for(5)
    assert set((fleet.counts() - before).items()) == {
        (run, 1) for run in [("etl:each", "y"), ("etl:load", None), ("etl:tidy", None)]
    }
    assert fleet.starts("etl:load")[0].inputs["results"]["each"] == [
        f"etl:each {it}" for it in ITEMS
    ]
    for host in fleet:
        assert (states(host, "etl"), host.failing()) == (["succeeded"], set())
    assert fleet.flow_keys() == []


def test_retry_from_a_step_goes_to_the_owner(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps=DIAMOND)
    a.call("trigger", "etl")
    fleet.await_start("etl:load")
    fleet.world.run_for(1.5)
    with pytest.raises(Conflict, match="is still going, and no step of it has failed"):
        b.call("retry", b.runs("etl:side")[0]["id"])
    fleet.world.run_for(10)
    b.call("retry", "etl", from_step="load")
    fleet.world.run_for(10)
    assert [it.host for it in fleet.starts("etl:load")] == [a, a]
    assert states(b, "etl") == ["succeeded"]
    a.cut_power()
    fleet.world.run_for(LEASE + 2)
    with pytest.raises(Conflict, match="Only a has the inputs"):
        b.call("retry", "etl", from_step="load")


@pytest.mark.parametrize("verb", ["approve", "cancel"])
def test_a_chain_is_steered_from_every_host_at_once(fleet, verb):
    a, b, c = fleet
    fleet.write("build")
    fleet.write("ship", depends_on=["build"], approve=True)
    fleet.write("announce", depends_on=["ship"], approve=True)
    fleet.write("tidy", depends_on=["ship"], when="always")
    a.call("trigger", "build")
    fleet.world.run_for(5)
    for host in (b, c):
        host.call(verb, host.runs("build")[0]["id"])
    fleet.world.run_for(10)
    ran = ["build", "ship", "tidy"] if verb == "approve" else ["build", "tidy"]
    assert [(it.job, it.outcome) for it in fleet.starts()] == [(it, "succeeded") for it in ran]


@pytest.mark.parametrize(
    ("how", "target"),
    [("schedule", "etl:ship"), ("trigger", "id"), ("enqueue", "name"), ("trigger", "etl")],
)
def test_a_running_file_of_steps_is_found_and_approved_on_another_host(fleet, how, target):
    keys = {"schedule": NIGHTLY} if how == "schedule" else {}
    fleet.write("etl", steps={"build": {}, "ship": {"approve": True}}, **keys)
    begin(fleet, how)
    owner = fleet.await_start("etl:build")
    fleet.world.run_for(4)
    other, name = fleet.others(owner)[-1], fleet.starts()[0].flow
    (run,) = other.runs("etl")
    assert run["waiting_for"] == f"approval of etl:ship, in flow {run['id']} on {owner.name}"
    assert other.report(reports.show_flow, name)["steps"][-1]["awaits_approval"]
    word = {"id": run["id"], "name": name}.get(target, target)
    assert other.command("approve", word).exit_code == 0
    fleet.world.run_for(5)
    assert [(it.job, it.host) for it in fleet.starts()][1:] == [("etl:ship", owner)]
    assert [states(host, "etl") for host in fleet] == [["succeeded"]] * 3
    assert other.runs("etl")[0]["id"] == run["id"]


@pytest.mark.parametrize(
    ("how", "target"), [("trigger", "id"), ("enqueue", "name"), ("trigger", "etl")]
)
def test_a_running_file_of_steps_is_cancelled_on_another_host(fleet, how, target):
    fleet.seconds = 20
    fleet.write("etl", steps={"one": {}, "tidy": {"when": "always"}})
    begin(fleet, how)
    owner = fleet.await_start("etl:one")
    fleet.world.run_for(2)
    for host in fleet.others(owner)[: 1 if target == "etl" else 2]:  # two at once count as one
        word = {"id": host.runs("etl")[-1]["id"], "name": fleet.starts()[-1].flow}.get(target)
        output = host.command("cancel", word or target).output
        assert target == "etl" or "Cancelled flow" in output
    fleet.world.run_for(30)
    assert [it.outcome for it in fleet.starts()] == ["stopped", "succeeded"]
    assert [states(host, "etl")[-1] for host in fleet] == ["cancelled"] * 3


def test_a_failed_step_is_retried_on_another_host_while_its_flow_runs(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps={"one": {}, "gate": {"after": [], "approve": True}})
    fleet.failing = {"etl:one"}
    a.call("trigger", "etl")
    fleet.world.run_for(5)
    fleet.failing = set()
    assert b.command("retry", fleet.starts()[0].flow).exit_code == 0
    fleet.world.run_for(5)
    b.call("approve", "gate")
    fleet.world.run_for(5)
    assert [(it.job, it.host) for it in fleet.starts()] == [("etl:one", a)] * 2 + [("etl:gate", a)]
    for host in fleet:
        assert states(host, "etl") == states(host, "etl:one") == ["succeeded"]


def test_an_approval_on_another_host_is_shown_on_its_flow_alone(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps={"one": {}, "ship": {"approve": True}}, concurrency=2)
    a.call("trigger", "etl", data=1)
    fleet.world.run_for(5)
    fleet.seconds = 30
    a.call("trigger", "etl", data=2)
    fleet.world.run_for(2)
    b.call("approve", "etl:ship")
    fleet.world.run_for(2)
    for host in fleet:
        entries = [host.report(actions_on_run, run["id"], 10) for run in host.runs("etl")]
        assert [[it["action"] for it in each].count("approve") for each in entries] == [1, 0]


def test_an_approval_is_asked_for_again_by_the_new_owner(fleet):
    a, b, c = fleet
    fleet.write("etl", steps={"build": {}, "ship": {"approve": True}}, notify="ops")
    a.call("trigger", "etl")
    fleet.world.run_for(5)
    a.cut_power()
    fleet.world.run_for(LEASE + 2)
    (_, again) = fleet.world.deliveries
    again.host.call("approve", "etl")
    fleet.world.run_for(5)
    assert [it.job for it in fleet.starts()] == ["etl:build", "etl:ship"]
    assert states(b, "etl") == states(c, "etl") == ["succeeded"]


def test_each_enqueued_parent_leads_to_one_child_whatever_its_attempts(fleet):
    fleet.write("parent", retries=1, retry_delay="1s", concurrency=3)
    fleet.write("child", depends_on=["parent"], concurrency=3)
    fleet.world.behave = lambda it: Behaviour(
        1, "failed" if (it.job, it.attempt) == ("parent", 1) else "succeeded"
    )
    for number in range(12):
        fleet.hosts[number % 3].call("enqueue", "parent", number)
    fleet.world.run_for(60)
    assert sorted(it.inputs["data"] for it in fleet.starts("child")) == list(range(12))
    assert fleet.flow_keys() == []


def test_a_parent_that_ended_after_its_lease_leads_to_no_second_child(fleet):
    fleet.write("parent")
    fleet.write("child", depends_on=["parent"])
    fleet.hosts[0].enqueue("parent")
    first = fleet.await_start("parent")
    fleet.network.cut_off.add(first)
    fleet.world.run_for(LEASE + 10)
    fleet.network.cut_off.clear()
    fleet.world.run_for(20)
    assert [it.job for it in fleet.starts()] == ["parent", "parent", "child"]
    assert fleet.flow_keys() == []


def test_a_lost_slot_reaches_its_children(fleet):
    fleet.write("parent", schedule=NIGHTLY, lock="db")
    fleet.write("child", depends_on=["parent"])
    fleet.write("rescue", depends_on=["parent"], when="failure")
    owner = fleet.await_start("parent")
    owner.cut_power()
    fleet.world.run_for(LEASE + 10)
    assert [it.job for it in fleet.starts()] == ["parent", "rescue"]
    for host in fleet.others(owner):
        assert [run["held_back"] for run in host.runs("child")] == [True]
    fleet.others(owner)[0].call("retry", "parent")
    fleet.world.run_for(10)
    assert [it.job for it in fleet.starts()][2:] == ["parent", "child"]


@pytest.mark.parametrize("accident", ["power", "stop", "cut"])
@pytest.mark.parametrize("keys", [{}, {"steps": {"one": {}}}, {"run_on": "all"}], ids=str)
def test_the_true_result_of_a_lost_slot_repeats_no_child(fleet, accident, keys):
    fleet.write("parent", schedule=NIGHTLY, lock="db")
    fleet.write("report", depends_on=["parent"])
    fleet.write("tidy", depends_on=["parent"], when="always", **keys)
    fleet.write("last", depends_on=["tidy"], when="always", run_on=keys.get("run_on", "one"))
    owner = fleet.await_start("parent")
    if accident == "cut":
        fleet.network.cut_off.add(owner)
    else:
        owner.cut_power() if accident == "power" else owner.stop()
    fleet.world.run_for(LEASE + 15)
    assert any(it.host is not owner for it in fleet.starts("last"))
    fleet.network.cut_off.clear() if accident == "cut" else owner.start()
    fleet.world.run_for(30)
    copies = 3 if "run_on" in keys else 1
    expected = {"parent": 1, "report": int(accident != "power"), "last": copies}
    expected["tidy:one" if "steps" in keys else "tidy"] = copies
    assert Counter(it.job for it in fleet.starts()) == Counter(expected)
    assert fleet.server.client.keys(f"{PREFIX}flows:*") == []
    assert all("waiting" not in states(host, None) for host in fleet)


def test_a_child_follows_each_attempt_of_a_lost_slot_that_its_host_tries_again(fleet):
    fleet.write("parent", schedule=NIGHTLY, lock="db", retries=1, retry_delay="1s")
    fleet.write("tidy", depends_on=["parent"], when="always")
    owner = fleet.await_start("parent")
    owner.cut_power()
    fleet.world.run_for(LEASE + 10)
    owner.start()
    fleet.world.run_for(20)
    assert [it.job for it in fleet.starts()] == ["parent", "tidy"] * 2


@pytest.mark.parametrize("parent", ["etl", "etl:side", "plain"])
def test_a_child_runs_once_or_on_each_host_as_it_says(fleet, parent):
    a, b, c = fleet
    fleet.write("etl", steps=DIAMOND)
    fleet.write("plain")
    fleet.write("shared", on=[b, c], depends_on=[parent])
    fleet.write("local", depends_on=[parent], run_on="all")
    a.call("trigger", parent.partition(":")[0])
    fleet.world.run_for(30)
    (shared,) = fleet.starts("shared")
    assert shared.inputs["results"][parent].endswith(" None")
    assert sorted(it.host.name for it in fleet.starts("local")) == ["a", "b", "c"]
    assert len(fleet.starts("etl:load")) == (parent != "plain")
    assert fleet.flow_keys() == []


def test_parents_on_different_hosts_join_though_replies_are_lost(fleet):
    a, b, c = fleet
    for name in ("left", "right"):
        fleet.write(name)
    fleet.write("child", depends_on=["left", "right"])
    for turn in range(1, 6):
        a.call("trigger", "left")
        b.call("trigger", "right")
        fleet.world.run_for(1.9)
        fleet.network.replies_to_lose |= {a: turn % 2, b: turn % 3}
        fleet.world.run_for(10)
        assert len(fleet.starts("child")) == len(c.runs("child")) == turn
    assert set(fleet.starts("child")[-1].inputs["results"]) == {"left", "right"}
    a.call("trigger", "left")
    fleet.world.run_for(5)
    assert [host.job("child")["parents_awaited"] for host in fleet] == [["right"]] * 3


def test_a_newer_run_elsewhere_supersedes_a_waiting_child(fleet):
    a, b, _ = fleet
    fleet.write("parent")
    fleet.write("child", depends_on=["parent"])
    a.call("pause", "child")
    for host in (a, b):
        host.call("trigger", "parent")
        fleet.world.run_for(5)
    a.call("resume", "child")
    fleet.world.run_for(10)
    assert [it.host for it in fleet.starts("child")] == [b]
    assert [sorted(states(host, "child")) for host in fleet] == [["skipped", "succeeded"]] * 3


@pytest.mark.parametrize("keys", [{}, {"steps": {"one": {}, "two": {}}}], ids=["job", "steps"])
def test_hosts_that_backfill_one_range_run_each_slot_once(fleet, keys):
    a, b, c = fleet
    fleet.write("etl", schedule="0 2 * * *", concurrency=2, **keys)
    for host in (a, b):
        host.call("backfill", "etl", "2030-01-01", "2030-01-06")
    fleet.world.run_for(60)
    assert set(Counter((it.job, it.slot) for it in fleet.starts()).values()) == {1}
    assert len({it.slot for it in fleet.starts()}) == 6
    for host in fleet:
        assert host.call("backfill", "etl", "2030-01-01", "2030-01-07", dry_run=True)["count"] == 1
    c.call("backfill", "etl", "2030-01-01", "2030-01-01", all=True)
    fleet.world.run_for(10)
    assert fleet.starts()[-1].host is c


@pytest.mark.parametrize("keys", [{}, {"steps": {"one": {}, "two": {}}}], ids=["job", "steps"])
@pytest.mark.parametrize("end", ["succeeded", "failed", "power"])
def test_a_backfill_waits_for_the_slot_that_another_host_took(fleet, keys, end):
    a, b, _ = fleet
    fleet.seconds, fleet.failing = 10, {"etl", "etl:two"} if end == "failed" else set()
    fleet.write("etl", schedule="0 2 * * *", concurrency=2, **keys)
    a.call("backfill", "etl", "2030-01-01", "2030-01-01")
    fleet.world.run_for(1)
    if end == "power":
        a.cut_power()
    reply = b.call("backfill", "etl", "2030-01-01", "2030-01-01")
    (run,) = reply["going"] if keys else [reply["first"]]  # b shows a running file of steps
    flow = b.call("wait_flow", run, 100)
    assert b.run(run)["state"] == (flow["state"] if keys else "skipped")
    assert flow["state"] == (end if end != "power" else "failed" if keys else "skipped")


@pytest.mark.parametrize("backfilling", range(3))
def test_a_live_slot_waits_for_a_backfill_and_goes_next(fleet, backfilling):
    fleet.seconds = 25
    fleet.write("etl", schedule=NIGHTLY)
    fleet.hosts[backfilling].call("backfill", "etl", "2030-01-01", "2030-01-05")
    fleet.world.run_for(200)
    days = [(it.slot - NOON) // 86400 for it in fleet.starts()]
    assert days == [-6, -5, -4, 0, -3, -2]


def test_the_wait_for_a_condition_ends_on_time_in_the_shared_queue(fleet):
    a, b, c = fleet
    fleet.world.answer = taking(0.01, "failed")
    fleet.write("import", on=[b, c], only_if="false", wait_up_to="60s")
    fleet.world.run_for(2)
    run = a.enqueue("import")
    fleet.world.run_for(65)
    assert a.run(run)["state"] == "failed"


def test_a_flow_goes_on_and_is_copied_again_after_redis_has_lost_it(fleet):
    fleet.write("etl", steps=DIAMOND, retries=1, retry_delay="1s")
    begin(fleet, "trigger")
    fleet.await_start("etl:each")
    fleet.network.restart_empty()
    fleet.await_start("etl:load").cut_power()
    fleet.world.run_for(LEASE + 20)
    assert fleet.counts() - Counter(EVERY_RUN) == {("etl:load", None): 1}
    assert states(fleet.hosts[1], "etl") == ["succeeded"]


def test_a_flow_whose_inputs_did_not_fit_is_failed_and_not_run_without_them(fleet):
    fleet.write("etl", steps=DIAMOND, retries=1, notify="ops")
    fleet.items = ["x" * 300_000] * 3
    fleet.server.client.config_set("maxmemory", 6 * 2**20)
    try:
        begin(fleet, "trigger")
        fleet.await_start("etl:load").cut_power()
        assert fleet.server.client.keys(f"{PREFIX}inputs:*") == []
    finally:
        fleet.server.client.config_set("maxmemory", 0)
    fleet.world.run_for(LEASE + 60)
    assert len(fleet.starts("etl:load")) == 1
    ((_, message),) = fleet.world.messages()
    assert "no memory for the flow's inputs" in str(message)
    assert states(fleet.hosts[1], "etl") == ["failed"]


def test_a_long_list_is_taken_over_midway(fleet):
    fleet.items, fleet.seconds = list(range(60)), 1
    fleet.world.patch.setattr("schedd.engine.flows.fanout.ITEMS_A_PART", 20)
    fleet.failing = {("etl:each", "3")}
    fleet.write("etl", steps=DIAMOND, retries=1, retry_delay="1s")
    begin(fleet, "trigger")
    fleet.await_start("etl:each", 30).cut_power()
    fleet.world.run_for(0.1)
    twice = {3, *(it.data for it in fleet.starts("etl:each")[-2:])}
    fleet.world.run_for(LEASE + 60)
    counts = Counter(it.data for it in fleet.starts("etl:each"))
    assert counts == Counter(fleet.items) + Counter(twice)
    assert "1 of 60 items failed" in fleet.hosts[1].runs("etl")[0]["reason"]
    fleet.failing = set()
    fleet.hosts[1].call("retry", "etl")
    fleet.world.run_for(10)
    assert fleet.starts("etl:load")[0].inputs["results"]["each"] == [
        f"etl:each {it}" for it in range(60)
    ]


def test_a_flow_that_has_ended_is_not_revived_by_an_older_state_of_redis(fleet):
    client, a = fleet.server.client, fleet.hosts[0]
    fleet.write("etl", steps=DIAMOND, retries=1)
    begin(fleet, "trigger")
    fleet.await_start("etl:load")
    client.eval(
        "for _, k in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', k, k, 'DB', 1) end", 0
    )
    fleet.world.run_for(10)
    client.swapdb(0, 1)
    fleet.world.run_for(5)
    a.cut_power()
    fleet.world.run_for(LEASE + 60)
    assert fleet.counts() == Counter(EVERY_RUN)


def test_a_child_on_every_host_does_not_stand_in_the_way_of_a_retry(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps={"one": {}, "two": {}})
    fleet.write("local", depends_on=["etl"], run_on="all")
    fleet.failing = {"etl:two"}
    a.call("trigger", "etl")
    fleet.world.run_for(10)
    assert [states(host, "local") for host in fleet] == [["skipped"]] * 3
    fleet.failing = set()
    b.call("retry", "etl")
    fleet.world.run_for(10)
    assert Counter((it.job, it.host.name) for it in fleet.starts()) == {
        ("etl:one", "a"): 1,
        ("etl:two", "a"): 2,
        **{("local", host.name): 1 for host in fleet},
    }


def test_a_retry_that_nobody_can_carry_out_ends_and_says_why(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps={"one": {}})
    fleet.failing = {"etl:one"}
    a.call("trigger", "etl")
    fleet.world.run_for(10)
    a.cut_power()
    fleet.world.run_for(LEASE + 2)
    fleet.server.client.delete(*fleet.server.client.keys(f"{PREFIX}flow:*"))
    b.call("retry", "etl")
    fleet.world.run_for(2)
    assert states(b, "etl") == states(b, "etl:one") == ["failed"]
    assert "flow cannot go on" in b.log.events("error")
    with pytest.raises(Conflict, match="too old"):
        b.call("retry", b.runs("etl")[0]["id"])


@pytest.mark.parametrize("point", ["before commit", "after commit"])
@pytest.mark.parametrize("commits", [1, 2, 3, 4])
def test_an_adoption_outlasts_a_crash_of_the_new_owner(fleet, point, commits):
    a, b, _ = fleet
    fleet.write("etl", on=[a, b], steps=DIAMOND, retries=1, retry_delay="1s")
    begin(fleet, "trigger")
    fleet.await_start("etl:load").cut_power()
    fleet.world.run_for(LEASE - 3)
    b.crash(point, commits)
    assert fleet.world.tasks.wait(lambda: not b.is_up, fleet.world.now + 20)
    b.start()
    fleet.world.run_for(20)
    assert fleet.counts() - Counter(EVERY_RUN) == {("etl:load", None): 1}
    assert states(b, "etl") == ["succeeded"]
    assert [key.partition(":")[0] for key in fleet.flow_keys()] == ["taken"]


def test_a_flow_comes_back_to_its_first_owner(fleet):
    a, b, _ = fleet
    fleet.write("etl", on=[a, b], steps=DIAMOND, retries=2, retry_delay="1s")
    begin(fleet, "trigger")
    fleet.await_start("etl:each", 3).cut_power()
    fleet.await_start("etl:load").cut_power()
    a.start()
    fleet.world.run_for(LEASE + 20)
    b.start()
    fleet.world.run_for(5)
    assert fleet.counts() - Counter(EVERY_RUN) == {("etl:each", "z"): 1, ("etl:load", None): 1}
    assert fleet.starts("etl:load")[-1].inputs == fleet.starts("etl:load")[0].inputs
    assert states(a, "etl") == states(b, "etl") == ["succeeded"]
    assert fleet.flow_keys() == []


def test_a_retry_that_had_yet_to_start_keeps_its_items_through_a_takeover(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps=DIAMOND)
    fleet.failing = {("etl:each", "y")}
    begin(fleet, "trigger")
    fleet.world.run_for(20)
    before, fleet.failing = fleet.counts(), set()
    b.call("trigger", "etl")  # which takes the capacity
    fleet.world.run_for(1)
    a.call("retry", "etl")
    fleet.world.run_for(1)
    a.cut_power()
    fleet.world.run_for(LEASE + 60)
    assert [(fleet.counts() - before)["etl:each", item] for item in ITEMS] == [1, 2, 1]
    assert states(b, "etl") == ["succeeded"] * 2


def test_a_child_elsewhere_is_held_back_if_the_result_cannot_reach_it(fleet):
    a, b, _ = fleet
    fleet.items = ["x" * 300_000] * 3
    fleet.world.behave = lambda it: Behaviour(1, result=it.data * 2 if it.data else fleet.items)
    fleet.write("etl", steps={"list": {}, "each": {"for_each": "list"}})
    fleet.write("child", on=[b], depends_on=["etl:each"])
    a.call("trigger", "etl")
    fleet.world.run_for(20)
    assert (states(b, "etl"), fleet.starts("child")) == (["succeeded"], [])
    assert "over 1 MiB" in b.runs("child")[0]["reason"]


@pytest.mark.parametrize("second", [{"for_each": "one"}, {}], ids=["no attempt", "step removed"])
def test_a_run_that_a_retry_does_not_take_up_is_not_left_waiting(fleet, second):
    a, b, _ = fleet
    fleet.write("etl", steps={"one": {}, "two": second})
    fleet.failing = {"etl:two"}
    a.call("trigger", "etl")
    fleet.world.run_for(10)
    fleet.write("etl", on=[a], steps={"one": {}, "other": {}})
    b.call("retry", "etl")
    fleet.world.run_for(10)
    assert (states(b, "etl"), states(b, "etl:two")) == (["succeeded"], ["failed"])


def test_a_cancel_of_the_job_names_the_flow_that_it_ends_on_another_host(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps={"ship": {"approve": True}})
    a.call("trigger", "etl")
    fleet.world.run_for(3)
    assert b.command("cancel", "etl").stdout == f"Cancelled flow {b.runs('etl')[0]['id']}.\n"
    fleet.world.run_for(3)
    assert states(a, "etl") == states(b, "etl") == ["cancelled"]
    assert b.command("cancel", "etl").stdout == "Nothing was waiting or running.\n"


def test_an_action_by_a_flow_s_name_is_in_the_audit_record_of_its_job(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps={"build": {}, "ship": {"approve": True}})
    a.call("trigger", "etl")
    for action in ("cancel", "retry"):
        fleet.world.run_for(5)
        assert b.command(action, fleet.starts()[0].flow).exit_code == 0
    entries = b.report(actions_on_run, b.runs("etl")[0]["id"], 10)
    assert [(it["action"], it["jobs"]) for it in entries[:2]] == [
        ("retry", ["etl"]),
        ("cancel", ["etl"]),
    ]
