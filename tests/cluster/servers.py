"""Redis servers on loopback, and a proxy that can cut a host off or lose its replies."""

import os
import select
import socket
import subprocess
import threading
from contextlib import suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support import free_port, need_program, until

# To try another version, or Valkey.
PROGRAM = os.environ.get("SCHEDD_TEST_REDIS", "redis-server")
PREFIX = "schedd:schedd:v1:"


class Server:
    def __init__(self, folder, *lines, is_sentinel=False):
        need_program(PROGRAM, "redis-server")
        folder.mkdir()
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [PROGRAM, folder / "redis.conf", *["--sentinel"] * is_sentinel]
        # What the kernel has been given outlives the kill -9 of the tests, so no sync is needed.
        storage = [] if is_sentinel else ['save ""', "appendonly yes", "appendfsync no"]
        common = ["bind 127.0.0.1", f"port {self.port}", f"dir {folder}", "logfile log"]
        (folder / "redis.conf").write_text("\n".join([*common, *storage, *lines, ""]))
        self.client = redis.Redis(
            "127.0.0.1", self.port, decode_responses=True, protocol=2, retry=Retry(NoBackoff(), 1)
        )
        self.start()

    def start(self):
        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            try:
                return self.client.ping()
            except redis.RedisError as error:
                return isinstance(error, redis.AuthenticationError)

        self.process = subprocess.Popen(self._command)
        until(answers, "Redis to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def key_names(self):
        return sorted(key.removeprefix(PREFIX) for key in self.client.scan_iter())

    def close(self):
        self.kill()
        self.client.close()


class Proxy:
    """`mode` is "open", "cut" (nothing passes, and nobody is told) or "lossy" (of the script's
    replies, every second one closes the connection instead)."""

    def __init__(self, port):
        self.target, self.mode, self.replies_lost = port, "open", 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self._peers, self._replies, self._is_closed = {}, 0, False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._is_closed = True
        self._thread.join()
        for end in [self._listener, *self._peers]:
            end.close()

    def _serve(self):
        while not self._is_closed:
            # What was sent during a cut arrives after it, as TCP would have it.
            ends = [] if self.mode == "cut" else [self._listener, *self._peers]
            for end in select.select(ends, [], [], 0.05)[0]:
                if end is self._listener:
                    self._accept()
                elif end in self._peers and not self._pass_on(end):
                    other = self._peers.pop(end)
                    del self._peers[other]
                    end.close()
                    other.close()

    def _accept(self):
        near = self._listener.accept()[0]
        try:
            far = socket.create_connection(("127.0.0.1", self.target))
        except OSError:
            near.close()
        else:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._peers |= {near: far, far: near}

    def _pass_on(self, end):
        with suppress(OSError):
            data = end.recv(2**16)
            if self.mode == "lossy" and b'"now":' in data:
                self._replies += 1
                if self._replies % 2:
                    self.replies_lost += 1
                    return False
            self._peers[end].sendall(data)
            return bool(data)
        return False
