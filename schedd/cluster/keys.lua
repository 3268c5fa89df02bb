-- The first part of the script: its arguments, and the ways in which keys are read and written.

local prefix, me, ask = ARGV[1], ARGV[2], cjson.decode(ARGV[3])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local DAY = 86400
local HOST_LIFETIME, MAIL_LIFETIME, JOB_LIFETIME = 7 * DAY, 28 * DAY, 400 * DAY
local CORRECTION, EARLIEST_CLAIM = 3 * 3600, 7
local MOST_WAITING, BYTES_A_REPLY, LARGEST_ENTRY = 1000000, 2 ^ 20, 2 ^ 20 + 4096
local EVENTS_KEPT = 100000
local stamp = string.format('%.6f', now)
local ring = false  -- whether to wake the other hosts

local function call(command, key, ...) return redis.call(command, prefix .. key, ...) end
local function try(command, ...)
  local result = redis.pcall(command, ...)
  return type(result) == 'table' and not result.err and result or {}
end
local function read(key, field)
  local text = call('HGET', key, field)
  return text and cjson.decode(text)
end
local function write(key, field, value) call('HSET', key, field, cjson.encode(value)) end

-- Events are for all hosts, and the oldest are dropped. Mail is for one, and waits to be read.
local function announce(kind, body)
  call('XADD', 'events', 'MAXLEN', '~', EVENTS_KEPT, '*', kind, body, 'host', me)
end
local function post(host, kind, body)
  call('XADD', 'mail:' .. host, '*', kind, body, 'host', me)
  call('EXPIRE', 'mail:' .. host, MAIL_LIFETIME)
end

local hosts, last_contact = {}, 0
local listed = call('HGETALL', 'hosts')
for i = 1, #listed, 2 do
  hosts[listed[i]] = cjson.decode(listed[i + 1])
  last_contact = math.max(last_contact, hosts[listed[i]].seen)
end
local self = hosts[me] or { serial = 0, jobs = '', lapsed = '', forgotten = '' }

-- The shared queue. `runs:JOB` has the body of every run that is not final. A ticket stands for it
-- in `queue:JOB`, in `later:JOB`, or in what a host holds. Tickets sort by age.

local function ref_of(ticket) return string.sub(ticket, 17) end

local function note_readiness(job)
  local later = call('ZRANGE', 'later:' .. job, 0, 0, 'WITHSCORES')[2]
  if call('EXISTS', 'queue:' .. job) == 1 then call('ZADD', 'ready', 0, job)
  elseif later then call('ZADD', 'ready', later, job)
  else call('ZREM', 'ready', job) end
end

local function line_up(job, ticket, priority, due)
  if due > now then call('ZADD', 'later:' .. job, due, priority .. ' ' .. ticket)
  else call('ZADD', 'queue:' .. job, -priority, ticket) end
end

-- Room. Each host declares how much of a resource it holds. That counts while its lease does.

local function room_in(resource) return read('room', resource) or { held = {} } end

local function others_in(room)
  local others, who = 0, nil
  for id, count in pairs(room.held) do
    if id ~= me then others, who = others + count, id end
  end
  return others, who
end

local function declare(resource, room, host, count)
  room.held[host] = count > 0 and count or nil
  if next(room.held) then write('room', resource, room) else call('HDEL', 'room', resource) end
end

local function vacate(host)
  for _, resource in ipairs(call('HKEYS', 'room')) do
    local room = room_in(resource)
    if room.held[host] then declare(resource, room, host, 0) end
  end
  ring = true
end
