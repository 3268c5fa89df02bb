-- All that a host does in Redis, as one atomic exchange: renew its lease, clear up after dead
-- hosts, carry out its operations, and collect news.
--
-- An exchange with operations has a serial. Its results are kept until the next, so a host that
-- lost the reply, or crashed before storing it, sends the same again and nothing is done twice.

local prefix, me, ask = ARGV[1], ARGV[2], cjson.decode(ARGV[3])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local CORRECTION, WEEK, MOST_WAITING = 3 * 3600, 7 * 86400, 1000000
local ring = false

local function call(command, key, ...) return redis.call(command, prefix .. key, ...) end
local function read(key, field)
  local text = call('HGET', key, field)
  return text and cjson.decode(text)
end
local function write(key, field, value) call('HSET', key, field, cjson.encode(value)) end
local function announce(kind, body)
  call('XADD', 'events', 'MAXLEN', '~', 100000, '*', kind, body, 'host', me)
end

-- Hosts and their leases

local hosts, last_contact = {}, 0
local listed = call('HGETALL', 'hosts')
for i = 1, #listed, 2 do
  hosts[listed[i]] = cjson.decode(listed[i + 1])
  last_contact = math.max(last_contact, hosts[listed[i]].seen)
end
local self = hosts[me] or { serial = 0 }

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

local function take_over(host)
  local held = call('HGETALL', 'held:' .. host)
  for i = 1, #held, 2 do
    local ref, what = held[i], cjson.decode(held[i + 1])
    local body = what.ticket and call('HGET', 'runs:' .. what.job, ref)
    if body then
      call('HSET', 'runs:' .. what.job, ref, '!' .. body)  -- a mark for each attempt cut short
      line_up(what.job, what.ticket, what.priority, 0)
      note_readiness(what.job)
    elseif what.slot then
      what.host, what.name = host, hosts[host].name
      announce('lost', cjson.encode(what))
    end
  end
  call('UNLINK', 'held:' .. host)
  ring = true
end

-- First a write that a full server refuses, since after one write it refuses nothing.
call('HSETNX', 'versions', 'pauses', 0)
for id, host in pairs(hosts) do
  if not host.expired and now - last_contact > host.lease / 2 then
    -- Nobody could reach this server. Hosts get time to say what became of their runs.
    host.expires = now + host.lease
    write('hosts', id, host)
  elseif not host.expired and host.expires < now then
    host.expired = true
    write('hosts', id, host)
    take_over(id)
  elseif host.expired and id ~= me and host.seen < now - WEEK then
    hosts[id] = nil
    call('HDEL', 'hosts', id)
    call('HDEL', 'results', id)
    call('HDEL', 'jobs', id)
  end
end
local was_expired = self.expired or false
hosts[me] = self
for field, value in pairs(ask.about) do self[field] = value end
self.seen, self.expires, self.expired = now, now + self.lease, false

-- Room. Each host declares how much of a resource it holds. That counts while its lease does.

local function holders(resource)
  local room = read('room', resource) or { held = {} }
  local others, who = 0, nil
  for id, claim in pairs(room.held) do
    local host = hosts[id]
    if not host or host.expired or host.session ~= claim.session then room.held[id] = nil
    elseif id ~= me then others, who = others + claim.count, id end
  end
  return room, others, who
end

local function declare(resource, room, count)
  room.held[me] = count > 0 and { count = count, session = self.session } or nil
  if next(room.held) then write('room', resource, room) else call('HDEL', 'room', resource) end
end

local function own_count(room) return room.held[me] and room.held[me].count or 0 end

local operations = {}

-- `room.wanted` is the job whose queue was refused the room, or true if any other run was. What
-- this host has just released is left to them, or its backlog could keep a lock for ever.
local promised = {}

function operations.hold(resource, count)
  local room = holders(resource)
  if room.wanted and count < own_count(room) then
    ring, promised[resource], room.wanted = true, room.wanted, nil
  end
  declare(resource, room, count)
end

local function pop(job, limit)
  for _, entry in ipairs(call('ZRANGEBYSCORE', 'later:' .. job, 0, now, 'LIMIT', 0, 2000)) do
    local priority, ticket = string.match(entry, '^(%S+) (.*)$')
    call('ZREM', 'later:' .. job, entry)
    line_up(job, ticket, tonumber(priority), 0)
  end
  local runs, bytes = {}, 0
  while #runs < limit and bytes < 2 ^ 20 do
    local first = call('ZPOPMIN', 'queue:' .. job)
    if not first[1] then break end
    local ref, priority = ref_of(first[1]), -tonumber(first[2])
    local body = call('HGET', 'runs:' .. job, ref)  -- none if it was cancelled
    if body then
      write('held:' .. me, ref, { job = job, ticket = first[1], priority = priority })
      runs[#runs + 1], bytes = { ref, body }, bytes + #body
    end
  end
  note_readiness(job)
  return runs
end

-- Room for one start, and up to `want` runs to use it on. `limits` is [resource, capacity] pairs;
-- a capacity of 0 only counts the start.
function operations.acquire(job, limits, rate, want)
  local rooms, result = {}, { waiting = select(2, holders('waiting/' .. job)) }
  for i, limit in ipairs(limits) do
    local room, others, who = holders(limit[1])
    if limit[2] > 0 and others + own_count(room) >= limit[2] then
      if others > 0 then room.wanted = want == 0 or (room.wanted or job) ~= job or job end
      write('room', limit[1], room)
      result.full, result.host = limit[1], hosts[who or me].name
      return result
    end
    if want > 0 and (promised[limit[1]] or job) ~= job then return { delay = 0.05, waiting = 0 } end
    rooms[i] = room
  end
  local oldest = rate[1] and tonumber(call('LINDEX', 'starts:' .. job, rate[1] - 1))
  if oldest and oldest <= now and now < oldest + rate[2] then
    result.delay = oldest + rate[2] - now
    return result
  end
  if want > 0 then
    result.runs = call('HEXISTS', 'pauses', job) == 0 and pop(job, want) or {}
    if #result.runs == 0 then return result end
  end
  for i, limit in ipairs(limits) do declare(limit[1], rooms[i], own_count(rooms[i]) + 1) end
  if rate[1] then
    call('LPUSH', 'starts:' .. job, string.format('%.6f', now))
    call('LTRIM', 'starts:' .. job, 0, rate[1] - 1)
    call('EXPIRE', 'starts:' .. job, math.ceil(rate[2]))
  end
  result.granted = true
  return result
end

-- Slots. Whoever moves a job's cursor owns every slot that it passes, and holds them until it has
-- recorded the last.

function operations.claim(job, slot, own_cursor)
  local cursor = tonumber(call('HGET', 'cursors', job))
  if not cursor or cursor > now + CORRECTION then cursor = own_cursor end
  if cursor >= slot then return { cursor = cursor } end
  call('HSET', 'cursors', job, slot)
  local after = math.max(cursor, own_cursor)
  write('held:' .. me, 's/' .. job .. '/' .. slot, { job = job, slot = slot, after = after })
  return { cursor = cursor, won = true }
end

function operations.disown(job, slot) call('HDEL', 'held:' .. me, 's/' .. job .. '/' .. slot) end

-- Each run is [ref, priority, due, body, how]. `how` is "new", "keyed" (new, unless its key was
-- used) or "back" (held by this host, or else too late). Returns the keyed runs that are over.
function operations.put(job, runs, key_lifetime)
  local over, number = {}, call('HINCRBY', 'versions', 'tickets', #runs) - #runs
  call('ZREMRANGEBYSCORE', 'keys', 0, now - key_lifetime)
  for i, run in ipairs(runs) do
    local ref, how, ticket = run[1], run[5], nil
    if how == 'back' then
      local held = read('held:' .. me, ref)
      if held and call('HEXISTS', 'runs:' .. job, ref) == 1 then
        ticket = held.ticket
        call('HSET', 'runs:' .. job, ref, run[4])
      end
      call('HDEL', 'held:' .. me, ref)
    elseif how == 'keyed' and call('ZADD', 'keys', 'NX', now, ref) == 0 then
      if call('HEXISTS', 'runs:' .. job, ref) == 0 then over[#over + 1] = ref end
    elseif call('HSETNX', 'runs:' .. job, ref, run[4]) == 1 then
      ticket = string.format('%016d', number + i) .. ref
    end
    if ticket then line_up(job, ticket, run[2], run[3]) end
  end
  note_readiness(job)
  ring = true
  return over
end

-- An entry of the inbox, once a host has read it: `run` as for `put`, or why it is no run.
function operations.admit(id, job, run, key_lifetime, problem)
  local entry = call('XRANGE', 'inbox', id, id)[1]
  if not entry then return end
  if problem == '' and call('HLEN', 'runs:' .. job) >= MOST_WAITING then
    problem = 'the queue is full'
  end
  if problem == '' then operations.put(job, { run }, key_lifetime)
  else
    local fields = #entry[2] <= 200 and entry[2] or {}
    call('XADD', 'rejected', 'MAXLEN', '~', 1000, '*', 'problem', problem, unpack(fields))
  end
  call('XACK', 'inbox', 'hosts', id)
  call('XDEL', 'inbox', id)
end

-- Each record is [ref, how, text, origin, is_news]. `how` is "queued" (only its holder can finish
-- it), "cancelled" (anyone can), or "". Returns how many were refused.
function operations.finish(job, records)
  local news, mail, refused = {}, {}, 0
  for _, record in ipairs(records) do
    local ref, how, text, origin = record[1], record[2], record[3], record[4]
    if call('HDEL', 'held:' .. me, ref) == 0 and how == 'queued' then refused = refused + 1
    else
      if how ~= '' then call('HDEL', 'runs:' .. job, ref) end
      if record[5] then news[#news + 1] = text end
      if origin ~= '' then
        mail[origin] = mail[origin] or {}
        table.insert(mail[origin], text)
      end
      ring = ring or how == 'cancelled'
    end
  end
  if #news > 0 then announce('ended', '[' .. table.concat(news, ',') .. ']') end
  for host, texts in pairs(mail) do
    call('XADD', 'mail:' .. host, '*', 'ended', '[' .. table.concat(texts, ',') .. ']', 'host', me)
    call('EXPIRE', 'mail:' .. host, 4 * WEEK)
  end
  return refused
end

function operations.cancel(job)
  for _, key in ipairs({ 'runs:', 'queue:', 'later:' }) do call('UNLINK', key .. job) end
  note_readiness(job)
  announce('cancel', cjson.encode({ job = job }))
  ring = true
end

function operations.replace(job)
  announce('replace', cjson.encode({ job = job, host = select(3, holders('job/' .. job)) }))
  ring = true
end

function operations.pause(job, reason)
  if reason then call('HSETNX', 'pauses', job, reason) else call('HDEL', 'pauses', job) end
  call('HINCRBY', 'versions', 'pauses', 1)
  ring = true
end
operations.resume = operations.pause

-- Returns whether the child is now to run.
function operations.parent(child, parent, succeeded, parents)
  local done, is_complete = read('parents', child) or {}, true
  done[parent] = succeeded or nil
  for _, name in ipairs(parents) do is_complete = is_complete and done[name] == true end
  if is_complete then call('HDEL', 'parents', child) else write('parents', child, done) end
  return is_complete
end

function operations.forget_parents(child) call('HDEL', 'parents', child) end
function operations.publish_jobs(digests) call('HSET', 'jobs', me, digests) end
function operations.jobs_of(host) return call('HGET', 'jobs', host) end

function operations.read_inbox()
  local inbox = prefix .. 'inbox'
  redis.pcall('XGROUP', 'CREATE', inbox, 'hosts', 0)
  local stale = redis.pcall('XAUTOCLAIM', inbox, 'hosts', me, math.ceil(self.lease * 1000), 0)[2]
  local fresh = redis.pcall('XREADGROUP', 'GROUP', 'hosts', me, 'COUNT', 100, 'STREAMS', inbox, '>')
  local entries = fresh and fresh[1] and fresh[1][2] or {}
  for _, entry in ipairs(stale or {}) do
    if entry then entries[#entries + 1] = entry end
  end
  return entries
end

-- The exchange itself

local reply = { now = string.format('%.6f', now), expired = was_expired, serial = self.serial }
local results = 'null'
if ask.serial > self.serial then
  local each = {}
  for i, operation in ipairs(cjson.decode(ARGV[4])) do
    each[i] = operations[operation[1]](unpack(operation, 2)) or false
  end
  results, self.serial, self.checksum = cjson.encode(each), ask.serial, redis.sha1hex(ARGV[4])
  call('HSET', 'results', me, results)
elseif ask.serial == self.serial and self.checksum == redis.sha1hex(ARGV[4]) then
  results = call('HGET', 'results', me)
end
write('hosts', me, self)
if ring then call('XADD', 'bell', 'MAXLEN', '~', 10, '*', 'host', me) end

reply.hosts = hosts
reply.ready = call('ZRANGEBYSCORE', 'ready', 0, now + 2, 'WITHSCORES')
reply.inbox = tonumber(redis.pcall('XLEN', prefix .. 'inbox')) or 0
reply.pause_version = call('HGET', 'versions', 'pauses')
if reply.pause_version ~= ask.pause_version then reply.pauses = call('HGETALL', 'pauses') end
if ask.events == '' then
  local last = call('XREVRANGE', 'events', '+', '-', 'COUNT', 1)[1]
  reply.events_from = last and last[1] or '0-0'
else
  reply.events = call('XRANGE', 'events', '(' .. ask.events, '+', 'COUNT', 200)
end
call('XTRIM', 'mail:' .. me, 'MINID', ask.mail)
reply.mail = call('XRANGE', 'mail:' .. me, '(' .. ask.mail, '+', 'COUNT', 5)
return { cjson.encode(reply), results }
