"""A user without root, on the system's instance under the real unit."""

import json

from tests.vm.service import start


def test_an_operator_and_then_a_reader(vm):
    def as_alice(command, status=0):
        return vm.output(f"runuser -u alice -- schedd --system {command} 2>&1", status=status)

    vm.write_job("own", command="echo mine", operators=["@alice"])
    vm.write_job("other", command="echo theirs")
    start(vm)
    vm.run("schedd trigger other --wait")
    assert "mine" in as_alice("trigger own --wait").split("\n")
    assert [(it["job"], it["by"]) for it in json.loads(as_alice("history --json"))] == [
        ("own", "alice")
    ]
    assert "read_groups" in as_alice("logs other", status=1)
    vm.put("/etc/schedd/schedd.toml", 'read_groups = ["alice"]\n')
    vm.run("systemctl reload schedd")
    assert "theirs" in as_alice("logs other")
    vm.run("systemctl stop schedd")
    assert "systemctl start schedd" in as_alice("list", status=1)
    vm.until("! grep -qs 'schedd.daemon.reader_proces[s]' /proc/[0-9]*/cmdline")
