"""A real Redis server behind a simulated network, on the simulated clock."""

import redis

from schedd.cluster.link import RedisLink
from tests.cluster.servers import PREFIX

_ONE_WAY_SECONDS = 0.0005

# The real script runs inside this. It is given the simulated time wherever it would use the
# server's: in TIME, the ids of stream entries, how long those are idle, and the expiry of keys.
_AROUND_THE_SCRIPT = """
local server, micros, has_added = redis, tonumber(table.remove(ARGV)), false
for _, key in ipairs(server.call('ZRANGEBYSCORE', 'expiry', 0, micros)) do
  server.call('DEL', key)
end
for _, key in ipairs(server.call('ZRANGE', 'expiry', 0, -1)) do
  if server.call('EXISTS', key) == 0 then server.call('ZREM', 'expiry', key) end
end
local function expire(key, seconds)
  return server.call('ZADD', 'expiry', string.format('%%.0f', micros + seconds * 1e6), key)
end
local function deliver(call, command, key, ...)
  local is_claim = command == 'XAUTOCLAIM'
  for _, it in ipairs(is_claim and server.pcall('XPENDING', key, (...), '-', '+', 1000) or {}) do
    local idle = math.floor(micros / 1000 - server.call('HGET', 'delivered', it[1]))
    server.call('XCLAIM', key, (...), it[2], 0, it[1], 'IDLE', idle, 'JUSTID')
  end
  local reply = call(command, key, ...)
  for _, entry in ipairs(reply and (is_claim and reply[2] or reply[1] and reply[1][2]) or {}) do
    server.call('HSET', 'delivered', entry[1], math.floor(micros / 1000))
  end
  return reply
end
local function simulated(call)
  return function(command, key, ...)
    if command == 'TIME' then return { math.floor(micros / 1e6), micros %% 1e6 } end
    if command == 'EXPIRE' then return expire(key, ...) end
    if command == 'PEXPIRE' then return expire(key, ... / 1000) end
    if command == 'SET' and select(2, ...) == 'EX' then
      expire(key, select(3, ...))
      return call(command, key, (...))
    end
    if command == 'XADD' then
      local words = { ... }
      for i, word in ipairs(words) do
        if word == '*' then
          words[i] = string.format('%%d-*', micros / 1000)
          break
        end
      end
      has_added = true
      return call(command, key, unpack(words))
    end
    if command == 'XAUTOCLAIM' or command == 'XREADGROUP' then
      return deliver(call, command, key, ...)
    end
    if key == nil then return call(command) end
    return call(command, key, ...)
  end
end
local redis = setmetatable(
  { call = simulated(server.call), pcall = simulated(server.pcall) }, { __index = server })
local function script()
%s
end
local reply = script()
return { reply, has_added and 1 or 0 }
"""


class Network:
    def __init__(self, world, server):
        self.tasks, self.url = world.tasks, server.url
        self.server = redis.Redis.from_url(server.url, protocol=2)
        world.cleanup.callback(self.server.close)
        self.server.flushall()
        self.is_up, self._microsecond = True, 0
        self.set_maxmemory(0)
        self._expire = self.server.register_script(_AROUND_THE_SCRIPT % "return 0")
        self.cut_off = set()  # hosts whose packets vanish
        self.replies_to_lose = {}  # host -> how many
        self.additions = 0  # scripts that have added to a stream
        world.patch.setattr(RedisLink, "_connect", lambda link, timeout: _Client(self, timeout))

    def next_microsecond(self):
        """No two scripts run in the same one."""
        self._microsecond = max(self._microsecond + 1, round(self.tasks.now * 1e6))
        return self._microsecond

    def run(self, script, arguments):
        now = self.next_microsecond()
        if self.maxmemory:  # a full server refuses nothing to a script that has deleted a key
            self._expire(args=[now])
        reply, has_added = script(args=[*arguments, now])
        self.additions += has_added
        return reply

    def set_maxmemory(self, size):
        self.maxmemory = size
        self.server.config_set("maxmemory", size)

    def size_of(self, key):
        return self.server.memory_usage(PREFIX + key, samples=0) or 0

    def add_to_inbox(self, fields):
        """As another program does. Returns whether Redis took the entry."""
        try:
            self.server.xadd(f"{PREFIX}inbox", fields, f"{self.next_microsecond() // 1000}-*")
        except redis.OutOfMemoryError:
            return False
        self.additions += 1
        return True

    def rejected_items(self):
        entries = self.server.xrange(f"{PREFIX}rejected")
        return {int(fields[b"data"]) for _, fields in entries if fields[b"problem"]}

    def restart_empty(self):
        self.server.flushall()
        self.is_up = True


class _Client:
    """As much of `redis.Redis` as the link uses."""

    def __init__(self, network, timeout):
        self._network, self._tasks, self._timeout = network, network.tasks, timeout
        self._host = network.tasks.host
        self._travel()

    def _travel(self):
        is_cut_off = self._host in self._network.cut_off
        self._tasks.wait(
            deadline=self._tasks.after(self._timeout if is_cut_off else _ONE_WAY_SECONDS)
        )
        if is_cut_off:
            raise redis.TimeoutError("Timeout reading from socket")
        if not self._network.is_up:
            raise redis.ConnectionError("Connection refused")

    def info(self, *sections):
        return {"aof_enabled": 1}

    def config_get(self, name):
        return {}

    def memory_usage(self, key):
        return None

    def time(self):
        return divmod(round(self._tasks.now * 1e6), 10**6)

    def register_script(self, text):
        network = self._network
        script = network.server.register_script(_AROUND_THE_SCRIPT % text)

        def call(args):
            self._travel()
            reply = network.run(script, args)
            if network.replies_to_lose.get(self._host):
                network.replies_to_lose[self._host] -= 1
                raise redis.ConnectionError("Connection closed by server.")
            self._travel()
            return reply

        return call

    def xread(self, streams, block):
        network, deadline = self._network, self._tasks.after(block / 1000)
        while True:
            self._travel()
            seen = network.additions
            if entries := network.server.xread(streams):
                return entries
            if not self._tasks.wait(lambda seen=seen: network.additions != seen, deadline):
                return None
