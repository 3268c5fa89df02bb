"""Runs inside the test machine: answers each line of JSON on a virtual serial port."""

import base64
import json
import os
import signal
import subprocess
import tempfile


def answer(request):
    # Files in memory, not pipes: a command may leave children behind, or fill the disk.
    with (
        tempfile.TemporaryFile(dir="/dev/shm") as stdin,
        tempfile.TemporaryFile(dir="/dev/shm") as stdout,
        tempfile.TemporaryFile(dir="/dev/shm") as stderr,
    ):
        stdin.write(base64.b64decode(request["stdin"]))
        stdin.seek(0)
        process = subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", request["command"]],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env={"PATH": os.environ["PATH"], "HOME": "/root", "LANG": "C.UTF-8"},
            start_new_session=True,
        )
        try:
            status = process.wait(request["timeout"])
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            status = None
        output = []
        for stream in (stdout, stderr):
            stream.seek(0)
            output.append(stream.read().decode(errors="replace"))
        return [status, *output]


port = os.open("/dev/virtio-ports/agent", os.O_RDWR)
with open(port, "rb", 1 << 16) as requests, open(port, "wb", closefd=False) as replies:
    for line in requests:
        replies.write(json.dumps(answer(json.loads(line))).encode() + b"\n")
        replies.flush()
