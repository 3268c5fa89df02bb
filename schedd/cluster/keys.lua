-- The start of the script: its arguments, and the ways in which keys are read and written.
-- `link.py` joins this file and the others into one script.

local prefix, me, ask = ARGV[1], ARGV[2], cjson.decode(ARGV[3])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local DAY, MB = 86400, 2 ^ 20
local HOST_LIFETIME, MAIL_LIFETIME, JOB_LIFETIME = 7 * DAY, 28 * DAY, 400 * DAY
local BYTES_A_REPLY = MB
local ARGUMENTS_A_CALL = 2000  -- even, so that pairs stay together
local stamp = string.format('%.6f', now)
local wakes_others = false

-- What a host can ask for. Each is sent as [name, argument, ...], as `messages.py` describes.
local operations = {}

local function call(command, key, ...) return redis.call(command, prefix .. key, ...) end
-- Many arguments in few commands, which is far quicker than one each. Returns the replies, joined.
local function call_with(command, key, arguments)
  local replies = {}
  for first = 1, #arguments, ARGUMENTS_A_CALL do
    local last = math.min(#arguments, first + ARGUMENTS_A_CALL - 1)
    local reply = call(command, key, unpack(arguments, first, last))
    for i = 1, type(reply) == 'table' and #reply or 0 do replies[first + i - 1] = reply[i] end
  end
  return replies
end
local function try(command, ...)
  local result = redis.pcall(command, ...)
  return type(result) == 'table' and not result.err and result or {}
end
local function read(key, field)
  local text = call('HGET', key, field)
  return text and cjson.decode(text)
end
local function write(key, field, value) call('HSET', key, field, cjson.encode(value)) end
local function read_all(key)
  local values, listed = {}, call('HGETALL', key)
  for i = 1, #listed, 2 do values[listed[i]] = cjson.decode(listed[i + 1]) end
  return values
end

-- A full server refuses a script's first write if that could use memory, and none after a write.
-- So a deletion lets this script go on, and it then refuses new runs itself.
local is_full = type(redis.pcall('HSETNX', prefix .. 'versions', 'pauses', stamp)) == 'table'
if is_full then
  call('HDEL', 'versions', '')  -- fails too if the cause is another, such as a replica
  call('HSETNX', 'versions', 'pauses', stamp)
end

local hosts, last_contact = read_all('hosts'), 0
for _, host in pairs(hosts) do last_contact = math.max(last_contact, host.seen) end
local self = hosts[me] or { serial = 0, jobs = '', lapsed = '', forgotten = '' }
