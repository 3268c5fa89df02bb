"""The daemon does not pay for the parts of its libraries that it never uses."""

import subprocess
import sys
from pathlib import Path


def test_a_daemon_with_plain_jobs_has_no_openssl_in_memory(home):
    home.write_job("plain", command="true", schedule="30 2 * * *")
    home.start()
    assert home.result(home.enqueue("plain"))["state"] == "succeeded"
    maps = Path(f"/proc/{home.daemon.pid}/maps").read_text()
    assert "sqlite" in maps and "_ssl." not in maps and "_hashlib." not in maps


def test_what_was_spared_can_still_be_used():
    code = """
import sys, schedd.daemon.log, structlog
assert not sys.modules.keys() & {"asyncio", "greenlet", "rich"}
import asyncio
asyncio.run(structlog.get_logger().ainfo("heard"))
"""
    said = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert b"heard" in said.stdout
