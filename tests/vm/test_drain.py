"""docs/howto/reboot.md, with its commands as they stand there."""

import re
import tomllib
from pathlib import Path

from tests.vm.service import NOTE_SLOT, history, more_slots, seconds, slots, start

PAGE = (Path(__file__).parents[2] / "docs/howto/reboot.md").read_text()
# It ends only once the host is drained, and later than a reboot that did not wait would begin.
LONG = "touch /srv/began; until schedd status | grep drained; do sleep 1; done; sleep 4; echo whole"


def test_drain_reboot_and_undrain_lose_no_slot_and_cut_no_run_short(vm):
    before, after, _ = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    [keys] = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))
    vm.write_job("every", schedule="every 5s", command=NOTE_SLOT, **keys)
    vm.write_job("latest", schedule="every 5s", command=NOTE_SLOT)
    vm.write_job("boot", schedule="@reboot", command="echo booted >>/srv/boot")
    steps = {"long": {"command": f"{LONG} >>/srv/flow"}, "next": {"command": "echo on >>/srv/flow"}}
    vm.write_job("flow", steps=steps)
    start(vm)
    vm.run("schedd trigger flow")
    vm.until("test -e /srv/began -a -e /srv/every -a -e /srv/boot")

    vm.shut_down(before)
    vm.boot()

    drain = vm.until(lambda: vm.json("schedd status --json", status=None)["daemon"]["drain"])
    vm.until(lambda: len([it for it in history(vm, "every") if it["state"] == "waiting"]) > 2)
    assert vm.output("cat /srv/flow /srv/boot").split() == ["whole", "booted"]
    booted, now = map(int, vm.output("grep btime /proc/stat | cut -d' ' -f2; date +%s").split())
    assert max(slots(vm, "every") + slots(vm, "latest")) < booted

    assert "This host is drained" in vm.output(after)
    vm.until("grep -x on /srv/flow && [ $(wc -l </srv/boot) = 2 ]")
    vm.until(lambda: max(slots(vm, "every")) > now - 5)
    since = seconds(drain["since"])
    started = [slot for slot in slots(vm, "every") if since <= slot <= now]
    assert started[0] <= since + 5 and started[-1] > now - 5
    assert started == list(range(int(started[0]), int(started[-1]) + 1, 5))

    more_slots(vm, "latest", 1)
    records = history(vm, "latest")
    span = seconds(records[-1]["last_slot"] or records[-1]["slot"]) - seconds(records[0]["slot"])
    assert sum(run["count"] for run in records) == span / 5 + 1
    assert {run["state"] for run in records} <= {"succeeded", "skipped", "running", "waiting"}
    assert vm.until(lambda: history(vm, "flow")[0]["state"] == "succeeded")
    assert vm.output("cat /srv/flow").split() == ["whole", "on"]
