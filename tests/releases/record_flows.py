"""Record this version's flows and queue options: python -m tests.releases.record_flows

It writes VERSION-flows, from one host, and VERSION-flows-cluster, from two with their Redis keys.
Neither is ever edited. The jobs leave traces as those of `record_busy.py` do.
"""

import os
import time
from datetime import UTC, datetime

import schedd
from tests.cluster.group import await_sent, new_group
from tests.releases.record_busy import CENTURY, FAR, slots, write
from tests.releases.recordings import FOLDER, save_cluster, save_home
from tests.support import new_home, scratch_folder, until


def write_jobs(home, traces, first_slot):
    """`traces` is the way from the home to the folder of the traces."""

    def step(name, then="true", **keys):
        # A flow keeps the `workdir` that it began with, which would be the recording's.
        note = f"cd $SCHEDD_HOME/{traces}; read -r data; echo $data >> {name}.trace"
        return {"command": f"{note}; {then}", **keys}

    steps = {
        "list": step("list", "echo [1,2,3] > $SCHEDD_RESULT; echo kept > $SCHEDD_FLOW_DIR/note"),
        "each": step("each", "echo $((data * 10)) > $SCHEDD_RESULT", for_each="list"),
        "publish": step("publish", "cat $SCHEDD_INPUTS > $SCHEDD_RESULT", approve=True),
        "tidy": step("tidy", "cat $SCHEDD_FLOW_DIR/note >> note.trace"),
    }
    home.write_job("approved", steps=steps)
    steps = {
        "numbers": step("numbers", "echo [1,2,3] > $SCHEDD_RESULT"),
        "picky": step("picky", "[ $data != 2 ] || [ -e go ]", for_each="numbers"),
        "last": step("last"),
    }
    home.write_job("failed", steps=steps)
    write(home, f"../{traces}", "filled", catch_up="none", **slots(first_slot, 3))
    write(home, f"../{traces}", "options", concurrency=1)
    (home.instance.jobs / "sales").mkdir(mode=0o755)
    home.write_job("sales/_defaults", env={"TEAM": "sales"})
    home.write_job("sales/sync", command="echo $TEAM $SCHEDD_INSTANCE", instances=["eu", "us"])


def leave_work(home, first_slot):
    with schedd.Client(home.path) as client:
        client.enqueue("approved", {"region": "eu"})
        until(lambda: home.runs("approved:publish"), "the step that needs approval")
        client.wait(client.enqueue("failed"))
        client.pause("options", reason="for the night")
        client.enqueue("options", "unique", unique=True)
        client.enqueue("options", "keyed", key="shop 7", per_key=2)
        client.enqueue("options", "debounced", debounce=CENTURY)
    home.run("at", datetime.fromtimestamp(FAR, UTC).isoformat(), "--", "true")
    home.run("drain")
    first, last = (datetime.fromtimestamp(first_slot + n, UTC).isoformat() for n in (0, 2))
    home.run("backfill", "filled", "--from", first, "--to", last)


def record_host(first_slot):
    with scratch_folder() as folder, new_home(folder / "home") as home:
        home.write_settings(history_max_age=CENTURY)
        write_jobs(home, ".", first_slot)
        home.start()
        leave_work(home, first_slot)
        home.stop()
        home.await_runners()
        save_home(home, FOLDER / f"{schedd.__version__}-flows")


def record_cluster(first_slot):
    with new_group() as group:
        server = group.server()
        for _ in range(2):
            write_jobs(group.add(server.url, {"history_max_age": CENTURY}), "..", first_slot)
        group.start(group[:1])  # so that it is the owner of the flows
        leave_work(group[0], first_slot)
        group.start(group[1:])
        await_sent(*group)
        for host in group:
            host.stop()
            host.await_runners()
        save_cluster(group, server, FOLDER / f"{schedd.__version__}-flows-cluster")


if __name__ == "__main__":
    os.chdir("/")  # `at` stores the current folder
    record_host(int(time.time()) - 600)
    record_cluster(int(time.time()) - 600)
