-- All that a host does in Redis, as one atomic exchange: renew its lease, clear up after dead
-- hosts, carry out its operations, and collect news. It is the end of the script.
--
-- An exchange with operations has a serial. Its results are kept until the next, so a host that
-- lost the reply, or crashed before storing it, sends the same again and nothing is done twice.

local LONGEST_RECOVERY = 8

-- Leases

local function give_back(host, name, what)
  call('HDEL', 'held:' .. host, name)
  local body = what.ticket and call('HGET', 'runs:' .. what.job, name)
  if body then
    call('HSET', 'runs:' .. what.job, name, '!' .. body)  -- a mark for each attempt cut short
    add_ticket(what.job, what.ticket, what.priority, 0)
    local rules = rules_of(body)
    if rules then
      note_waiting(what.job, rules, what.ticket, what.priority)
      release_next(what.job, rules)
    end
    note_readiness(what.job)
  elseif not what.ticket then
    what.host, what.name, what.run = host, hosts[host].name, name
    if what.slot then note_lost(name) end
    announce(what.slot and 'lost' or 'abandoned', cjson.encode(what))
  end
end

-- Gives others what the host held, but for the first runs of flows, which go with their flows, and
-- the slots and retries of jobs with `kept` permits.
local function take_over(host, kept)
  for name, what in pairs(read_all('held:' .. host)) do
    local is_in_flow = what.flow and call('HEXISTS', 'flows:' .. host, what.flow) == 1
    if not is_in_flow and (what.ticket or not kept[what.job]) then give_back(host, name, what) end
  end
  wakes_others = true
end

-- After lost writes. A copy of a flow that has ended since would have its steps repeated.
function operations.keep_flows(refs)
  local listed = read_all('flows:' .. me)
  for _, ref in ipairs(refs) do listed[ref] = nil end
  for ref, summary in pairs(listed) do
    local held = read('held:' .. me, summary.first)
    if held and held.flow then give_back(me, summary.first, held) end
    call('HDEL', 'flows:' .. me, ref)
    erase_flow(ref)
  end
end

local function expire(id, host)
  local kept, is_news = read_all('kept:' .. id), not host.expired
  host.expired, host.lapsed, host.kept_until, host.kept = true, stamp, nil, nil
  for job, permit in pairs(kept) do
    if permit.ends > now then
      host.kept_until = math.min(host.kept_until or permit.ends, permit.ends)
      host.kept = host.kept or {}
      host.kept[job] = math.floor(permit.ends)
    else
      kept[job] = nil
      call('HDEL', 'kept:' .. id, job)
    end
  end
  write('hosts', id, host)
  if is_news and host.kept then announce('silent', cjson.encode(id)) end
  take_over(id, kept)
  vacate(id, still_held(id, kept))
end

-- The host stays listed, or a repeat of this exchange would look like lost writes. A slot that it
-- has won and not yet begun is its own, so the cursor that it is given stops short of that.
function operations.leave(jobs)
  local own, cursors = {}, {}
  for _, what in pairs(read_all('held:' .. me)) do
    if what.slot and not what.flow then
      own[what.job] = math.min(own[what.job] or what.after, what.after)
      operations.disown(what.job, what.slot)
    end
  end
  for _, job in ipairs(jobs) do
    cursors[#cursors + 1] = job
    cursors[#cursors + 1] = string.format('%d', own[job] or cursor_of(job) or 0)
  end
  self.has_left = true
  call('DEL', 'kept:' .. me)
  expire(me, self)
  return { cursors = cursors }
end

for id, host in pairs(hosts) do
  if not host.expired and now - last_contact > host.lease / 2 then
    -- Nobody could reach this server. Hosts get time to say what became of their runs.
    host.expires = now + host.lease
    write('hosts', id, host)
  elseif not host.expired and host.expires < now or (host.kept_until or now + 1) <= now then
    expire(id, host)
  elseif host.expired and id ~= me and host.seen < now - HOST_LIFETIME then
    hosts[id] = nil
    for _, key in ipairs({ 'hosts', 'results', 'jobs' }) do call('HDEL', key, id) end
    call('DEL', 'kept:' .. id)
    give_flows_to_nobody(id)
    try('XGROUP', 'DELCONSUMER', prefix .. 'inbox', 'hosts', id)
  end
end
local was_dropped = false  -- for its long absence, and not by a loss
if not hosts[me] and call('HSETNX', 'versions', 'born', stamp) == 0 then
  was_dropped = tonumber(call('HGET', 'versions', 'born')) < now - HOST_LIFETIME
end
-- A state with a new id inherits its former ids' mail, and goes on with its count of exchanges.
-- That is no sign of lost writes, unless this server knows none of the hosts that it knew, or has
-- seen fewer exchanges of the last id.
if not hosts[me] then
  local former = ask.former_ids[#ask.former_ids]
  local is_behind = hosts[former] and hosts[former].serial < ask.answered
  for _, id in ipairs(ask.former_peers) do
    if hosts[id] and not is_behind then self.serial = ask.answered end
  end
  for _, id in ipairs(ask.former_ids) do
    call('SADD', 'heirs:' .. id, me)
    call('EXPIRE', 'heirs:' .. id, JOB_LIFETIME)
  end
  if former then call('COPY', 'mail:' .. former, prefix .. 'mail:' .. me) end
end
hosts[me] = self
for field, value in pairs(ask.about) do self[field] = value end
self.seen, self.expires, self.kept_until, self.kept = now, now + self.lease, nil, nil
self.expired = self.has_left or false
if ask.answered > self.serial then
  -- This server has lost writes, so some of what it takes the host to hold may be long over.
  self.serial, self.checksum, self.forgotten = ask.answered, nil, stamp
  take_over(me, {})
  -- A recovery that this host has not heard of is from the same loss.
  if not was_dropped and (not recovery or recovery.since == ask.recovery) then
    local deadline = now + math.min(LONGEST_RECOVERY, self.lease)
    recovery = { since = stamp, deadline = deadline, hosts = { [me] = false } }
    write('versions', 'recovery', recovery)
  end
end

-- Operations and news

local results = 'null'
if ARGV[4] == '[]' then results = '[]'
elseif ask.answered == self.serial then
  local each = {}
  for i, operation in ipairs(cjson.decode(ARGV[4])) do
    each[i] = operations[operation[1]](unpack(operation, 2)) or false
  end
  results, self.serial, self.checksum = cjson.encode(each), self.serial + 1, redis.sha1hex(ARGV[4])
  call('HSET', 'results', me, results)
elseif ask.answered + 1 == self.serial and self.checksum == redis.sha1hex(ARGV[4]) then
  results = call('HGET', 'results', me)
end
if is_full then forget_old_keys() end
call('XTRIM', 'mail:' .. me, 'MINID', ask.mail)
bound_streams()
write('hosts', me, self)
if wakes_others then call('XADD', 'bell', 'MAXLEN', '~', 10, '*', 'host', me) end

local reply = { now = stamp, hosts = hosts, is_full = is_full }
reply.taken, reply.has_orphans = call('SMEMBERS', 'taken:' .. me), #orphans(1) > 0
reply.recovery = recovery and recovery.since
reply.ready = call('ZRANGEBYSCORE', 'ready', 0, now + 2, 'WITHSCORES')
reply.inbox = tonumber(redis.pcall('XLEN', prefix .. 'inbox')) or -1
local versions = call('HMGET', 'versions', 'pauses', 'first:events', 'first:mail:' .. me)
reply.pause_version = versions[1]
if reply.pause_version ~= ask.pause_version then reply.pauses = call('HGETALL', 'pauses') end
if ask.events == '' then
  local last = call('XREVRANGE', 'events', '+', '-', 'COUNT', 1)[1]
  reply.events_from = last and last[1] or '0-0'
else
  reply.events, reply.has_more_events = read_stream('events', ask.events)
  reply.has_gap = #reply.events > 0 and versions[2] and is_before(ask.events, versions[2])
    or reply.has_more_events and call('XLEN', 'events') >= EVENTS_KEPT
      and #call('XRANGE', 'events', ask.events, ask.events) == 0
end
reply.mail = read_stream('mail:' .. me, ask.mail)
reply.has_mail_gap = #reply.mail > 0 and versions[3] and is_before(ask.mail, versions[3])
return { cjson.encode(reply), results }
