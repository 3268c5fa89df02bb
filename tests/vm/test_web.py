from tests.vm.service import finished, start

URL = "http://127.0.0.1:8470"
CURL = 'curl -fsS -H "Authorization: Bearer $(cat /var/lib/schedd/web-token)"'


def start_web(vm):
    vm.run("systemctl enable --now schedd-web")
    vm.until(f"curl -fsS {URL}/healthz")


def test_under_its_unit_http_is_not_root_and_other_users_read_nothing(vm):
    vm.write_job("hello", command="echo private words", schedule="0 3 1 1 *", timezone="Asia/Tokyo")
    start(vm)
    start_web(vm)
    vm.run("schedd trigger hello")
    run = finished(vm, "hello")["id"]
    for path in ("/", "/timeline", "/runs", "/jobs/hello", "/metrics", "/api/status"):
        vm.run(f"{CURL} {URL}{path}")
    assert "private words" in vm.output(f"{CURL} {URL}/runs/{run}")

    backend = vm.output("systemctl show schedd-web --value --property MainPID")
    child = vm.output(f"cat /proc/{backend}/task/{backend}/children")
    uid = vm.output("id -u schedd-web || id -u nobody")
    assert vm.output(f"grep ^Uid /proc/{child}/status").split()[1:] == [uid] * 4
    listener = vm.output('awk \'$2 == "0100007F:2116" && $4 == "0A" {print $10}\' /proc/net/tcp')
    assert f"socket:[{listener}]" in vm.output(f"ls -l /proc/{child}/fd")
    assert f"socket:[{listener}]" not in vm.output(f"ls -l /proc/{backend}/fd")

    vm.run("cat /var/lib/schedd/web-token", user="alice", status=1)
    assert "401" in vm.run(f"curl -fsS {URL}/api/jobs", user="alice", status=22).stderr
    assert "403" in vm.run(f"{CURL} -X POST {URL}/api/jobs/hello/trigger", status=22).stderr
    journal = vm.output("journalctl -u schedd-web")
    assert "/var/lib/schedd/web-token" in journal and "Traceback" not in journal
    assert vm.output("cat /var/lib/schedd/web-token") not in journal

    vm.run("systemctl stop schedd-web")
    assert vm.output("systemctl show schedd-web --value --property Result") == "success"


def test_control_works_inside_the_sandbox_and_across_a_restart_of_the_daemon(vm):
    vm.write_job("long", command="sleep 1000")
    vm.run("mkdir /etc/systemd/system/schedd-web.service.d")
    vm.put(
        "/etc/systemd/system/schedd-web.service.d/override.conf",
        "[Service]\nExecStart=\nExecStart=schedd web --allow-control\n",
    )
    start(vm)
    vm.run("systemctl daemon-reload")
    start_web(vm)
    run = vm.json(f"{CURL} -X POST {URL}/api/jobs/long/trigger")["id"]
    vm.until(lambda: vm.json(f"{CURL} {URL}/api/runs/{run}")["state"] == "running")

    vm.run("systemctl stop schedd")
    assert "The daemon is down" in vm.output(f"{CURL} {URL}/")
    assert vm.json(f"{CURL} -X POST {URL}/api/jobs/long/pause") == {"changed": True}
    assert vm.json(f"{CURL} -X POST {URL}/api/runs/{run}/cancel")["running"] == [run]

    vm.run("systemctl start schedd")
    assert finished(vm, "long")["state"] == "cancelled"
    assert vm.json(f"{CURL} -X POST {URL}/api/jobs/long/resume") == {"changed": True}
