"""The harness gives what the other tests rely on."""

from schedd import __version__


def test_systemd_is_pid_1_with_cgroup_controllers_and_no_network(vm):
    assert vm.output("cat /proc/1/comm") == "systemd"
    assert {"cpu", "memory", "pids"} <= set(
        vm.output("cat /sys/fs/cgroup/cgroup.controllers").split()
    )
    assert vm.output("ls /sys/class/net") == "lo"


def test_an_ordinary_user_has_a_session_and_this_checkout(vm):
    vm.put("/home/alice/a folder/file", "é", user="alice")
    assert vm.output("cat 'a folder/file'; stat -c %U 'a folder/file'", user="alice") == "éalice"
    assert vm.output("schedd --version", user="alice") == f"schedd {__version__}"
    vm.run("systemctl --user show-environment", user="alice")
