-- The second part of the script: what a host can ask for. Each is sent as [name, argument, ...].

local operations = {}

-- Comes with a `hold` for all that the host has.
function operations.vacate() vacate(me) end

-- `room.wanted` is the job whose queue was refused the room, or true if any other run was. What
-- this host has just released is left to them, or its backlog could keep a lock for ever.
local promised = {}

function operations.hold(resource, count)
  local room = room_in(resource)
  if room.wanted and count < (room.held[me] or 0) then
    ring, promised[resource], room.wanted = true, room.wanted, nil
  end
  declare(resource, room, me, count)
end

local function pop(job, limit)
  for _, entry in ipairs(call('ZRANGEBYSCORE', 'later:' .. job, 0, now, 'LIMIT', 0, 2000)) do
    local priority, ticket = string.match(entry, '^(%S+) (.*)$')
    call('ZREM', 'later:' .. job, entry)
    line_up(job, ticket, tonumber(priority), 0)
  end
  local runs, bytes = {}, 0
  while #runs < limit and bytes < BYTES_A_REPLY do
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
  local rooms, result = {}, { waiting = (others_in(room_in('waiting/' .. job))) }
  for i, limit in ipairs(limits) do
    local room = room_in(limit[1])
    local others, who = others_in(room)
    if limit[2] > 0 and others + (room.held[me] or 0) >= limit[2] then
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
  for i, limit in ipairs(limits) do
    declare(limit[1], rooms[i], me, (rooms[i].held[me] or 0) + 1)
  end
  if rate[1] then
    call('LPUSH', 'starts:' .. job, stamp)
    call('LTRIM', 'starts:' .. job, 0, rate[1] - 1)
    call('EXPIRE', 'starts:' .. job, math.ceil(rate[2]))
  end
  result.granted = true
  return result
end

-- The first of the limits that is exceeded, for a process that this host has declared already.
function operations.excess(_, limits)
  for _, limit in ipairs(limits) do
    local room = room_in(limit[1])
    local others, who = others_in(room)
    if who and others + (room.held[me] or 0) > limit[2] then
      return { full = limit[1], host = hosts[who].name }
    end
  end
  return { full = false }
end

-- Slots. Whoever moves a job's cursor owns every slot that it passes, and holds them until it has
-- recorded the last.

function operations.claim(job, slot, own_cursor)
  local cursor, owner = string.match(call('GET', 'cursor:' .. job) or '', '^(%d+) (.*)$')
  cursor = tonumber(cursor)
  if not cursor or cursor > now + CORRECTION then cursor, owner = own_cursor, nil end
  -- A host whose clock has just leapt ahead must not take the slots up to there.
  if cursor >= slot or slot > now + EARLIEST_CLAIM then return { cursor = cursor, host = owner } end
  call('SET', 'cursor:' .. job, slot .. ' ' .. self.name, 'EX', JOB_LIFETIME)
  local after = math.max(cursor, own_cursor)
  if after > cursor then  -- the job is new to this host, and others may have had slots meanwhile
    announce('passed', cjson.encode({ job = job, after = cursor, last = after, name = self.name }))
  end
  write('held:' .. me, 's/' .. job .. '/' .. slot, { job = job, slot = slot, after = after })
  return { cursor = cursor, host = owner, won = true }
end

function operations.disown(job, slot)
  if call('HDEL', 'held:' .. me, 's/' .. job .. '/' .. slot) == 1 then
    announce('disowned', cjson.encode({ job = job, slot = slot, name = self.name }))
  end
end

-- Those of the runs that have ended.
function operations.over(job, refs)
  local over = {}
  for _, ref in ipairs(refs) do
    if call('HEXISTS', 'runs:' .. job, ref) == 0 then over[#over + 1] = ref end
  end
  return over
end

-- Each run is [ref, priority, due, body, how]. `how` is "new", "keyed" (new, unless its key was
-- used) or "back" (held by this host, or else too late). Returns those that have ended.
function operations.put(job, runs, key_lifetime)
  local unused, number = {}, call('HINCRBY', 'versions', 'tickets', #runs) - #runs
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
      ticket = nil  -- the run that has the key stands for this one too
    elseif call('HSETNX', 'runs:' .. job, ref, run[4]) == 1 then
      ticket = string.format('%016d', number + i) .. ref
    end
    if ticket then line_up(job, ticket, run[2], run[3]) else unused[#unused + 1] = ref end
  end
  note_readiness(job)
  ring = true
  return operations.over(job, unused)
end

-- The inbox, where other programs add runs

local function remove_entry(id, problem, fields)
  if problem ~= '' then
    call('XADD', 'rejected', 'MAXLEN', '~', 1000, '*', 'problem', problem, unpack(fields))
  end
  call('XACK', 'inbox', 'hosts', id)
  call('XDEL', 'inbox', id)
end

function operations.read_inbox()
  local inbox, entries, bytes = prefix .. 'inbox', {}, 0
  try('XGROUP', 'CREATE', inbox, 'hosts', 0)
  local idle = math.ceil(self.lease * 1000)
  local found = try('XAUTOCLAIM', inbox, 'hosts', me, idle, 0, 'COUNT', 10)[2] or {}
  while true do
    for _, entry in ipairs(found) do
      local fields = entry and entry[2] or {}
      local size = #table.concat(fields)
      if size > LARGEST_ENTRY or #fields > 200 then
        remove_entry(entry[1], 'the entry is too large: data is at most 1 MiB', {})
      elseif #fields > 0 then entries[#entries + 1] = entry end
      bytes = bytes + size
    end
    if bytes > BYTES_A_REPLY or #entries >= 500 then break end
    found = try('XREADGROUP', 'GROUP', 'hosts', me, 'COUNT', 10, 'STREAMS', inbox, '>')[1]
    if not found then break end
    found = found[2]
  end
  return entries
end

-- An entry of the inbox, once a host has read it: `run` as for `put`, or why it is no run.
function operations.admit(id, job, run, key_lifetime, problem)
  local entry = call('XRANGE', 'inbox', id, id)[1]
  if not entry then return end
  if problem == '' and call('HLEN', 'runs:' .. job) >= MOST_WAITING then
    problem = 'the queue is full'
  end
  if problem == '' then operations.put(job, { run }, key_lifetime) end
  remove_entry(id, problem, entry[2])
end

-- Endings, and what an admin asks for

-- Each record is [ref, how, text, origin, is_news]. `how` is "queued" (only its holder can finish
-- it), "cancelled" (anyone can, until it has ended), or "". Returns the refused ones as [ref, body].
function operations.finish(job, records)
  local news, mail, refused = {}, {}, {}
  for _, record in ipairs(records) do
    local ref, how, text, origin = record[1], record[2], record[3], record[4]
    local is_holder = call('HDEL', 'held:' .. me, ref) == 1
    if how == 'queued' and not is_holder then
      refused[#refused + 1] = { ref, call('HGET', 'runs:' .. job, ref) }
    elseif how == '' or call('HDEL', 'runs:' .. job, ref) == 1 or is_holder then
      if record[5] then news[#news + 1] = text end
      if origin ~= '' then
        mail[origin] = mail[origin] or {}
        table.insert(mail[origin], text)
      end
      -- Another host may have to stop it, or be waiting for it.
      ring = ring or how == 'cancelled' or string.sub(ref, 1, 2) == 'k/'
    end
  end
  if #news > 0 then announce('ended', '[' .. table.concat(news, ',') .. ']') end
  for host, texts in pairs(mail) do post(host, 'ended', '[' .. table.concat(texts, ',') .. ']') end
  return refused
end

function operations.cancel(job)
  for _, key in ipairs({ 'runs:', 'queue:', 'later:' }) do call('UNLINK', key .. job) end
  note_readiness(job)
  for id in pairs(hosts) do
    if id ~= me then post(id, 'cancel', cjson.encode({ job = job, at = stamp })) end
  end
end

function operations.replace(job)
  local _, holder = others_in(room_in('job/' .. job))
  if holder then post(holder, 'replace', cjson.encode({ job = job, at = stamp })) end
end

function operations.pause(job, reason)
  if reason then call('HSETNX', 'pauses', job, reason) else call('HDEL', 'pauses', job) end
  call('HSET', 'versions', 'pauses', stamp)
  ring = true
end
operations.resume = operations.pause

-- Returns whether the child is now to run.
function operations.parent(child, parent, succeeded, parents)
  local key, is_complete = 'parents:' .. child, true
  call(succeeded and 'SADD' or 'SREM', key, parent)
  for _, name in ipairs(parents) do
    is_complete = is_complete and call('SISMEMBER', key, name) == 1
  end
  if is_complete then call('DEL', key) else call('EXPIRE', key, JOB_LIFETIME) end
  return is_complete
end

function operations.forget_parents(child) call('DEL', 'parents:' .. child) end

function operations.publish_jobs(version, digests)
  self.jobs = version
  call('HSET', 'jobs', me, digests)
end

function operations.jobs_of(host) return call('HGET', 'jobs', host) end
