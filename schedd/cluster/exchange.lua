-- All that a host does in Redis, as one atomic exchange: renew its lease, clear up after dead
-- hosts, carry out its operations, and collect news. It follows keys.lua and operations.lua.
--
-- An exchange with operations has a serial. Its results are kept until the next, so a host that
-- lost the reply, or crashed before storing it, sends the same again and nothing is done twice.

-- Leases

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
call('HSETNX', 'versions', 'pauses', stamp)
for id, host in pairs(hosts) do
  if not host.expired and now - last_contact > host.lease / 2 then
    -- Nobody could reach this server. Hosts get time to say what became of their runs.
    host.expires = now + host.lease
    write('hosts', id, host)
  elseif not host.expired and host.expires < now then
    host.expired, host.lapsed = true, stamp
    write('hosts', id, host)
    take_over(id)
    vacate(id)
  elseif host.expired and id ~= me and host.seen < now - HOST_LIFETIME then
    hosts[id] = nil
    for _, key in ipairs({ 'hosts', 'results', 'jobs' }) do call('HDEL', key, id) end
    try('XGROUP', 'DELCONSUMER', prefix .. 'inbox', 'hosts', id)
  end
end
hosts[me] = self
for field, value in pairs(ask.about) do self[field] = value end
self.seen, self.expires, self.expired = now, now + self.lease, false
if ask.answered > self.serial then
  -- This server has lost writes, so some of what it takes the host to hold may be long over.
  self.serial, self.checksum, self.forgotten = ask.answered, nil, stamp
  take_over(me)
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
write('hosts', me, self)
if ring then call('XADD', 'bell', 'MAXLEN', '~', 10, '*', 'host', me) end

local reply = { now = stamp, hosts = hosts }
reply.ready = call('ZRANGEBYSCORE', 'ready', 0, now + 2, 'WITHSCORES')
reply.inbox = tonumber(redis.pcall('XLEN', prefix .. 'inbox')) or -1
reply.pause_version = call('HGET', 'versions', 'pauses')
if reply.pause_version ~= ask.pause_version then reply.pauses = call('HGETALL', 'pauses') end
if ask.events == '' then
  local last = call('XREVRANGE', 'events', '+', '-', 'COUNT', 1)[1]
  reply.events_from = last and last[1] or '0-0'
else
  reply.events = call('XRANGE', 'events', '(' .. ask.events, '+', 'COUNT', 200)
  reply.has_gap = #reply.events == 200 and #call('XRANGE', 'events', ask.events, ask.events) == 0
    and call('XLEN', 'events') >= EVENTS_KEPT
end
call('XTRIM', 'mail:' .. me, 'MINID', ask.mail)
reply.mail = call('XRANGE', 'mail:' .. me, '(' .. ask.mail, '+', 'COUNT', 5)
return { cjson.encode(reply), results }
