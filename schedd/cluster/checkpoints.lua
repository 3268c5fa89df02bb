-- Copies of flows, for another host to go on from. `flow:REF` has the parts that `checkpoints.py`
-- writes, and the list `inputs:REF` has the data and results. `flows:HOST` lists what a host owns
-- and has yet to finish, and `taken:HOST` what it has lost and not yet heard of.

local FLOW_BYTES, ENDED_BYTES = 128 * MB, 64 * MB

local function is_taken(ref)
  return ref and ref ~= '' and call('SISMEMBER', 'taken:' .. me, ref) == 1
end

local function take_from(host, ref)
  call('SADD', 'taken:' .. host, ref)
  call('EXPIRE', 'taken:' .. host, JOB_LIFETIME)
end

function operations.forget_taken(refs)
  for _, ref in ipairs(refs) do call('SREM', 'taken:' .. me, ref) end
end

-- `ended_flows` has "BYTES REF" for each flow that is kept only for a retry, oldest first.
local function unlist(entry)
  if entry and call('ZREM', 'ended_flows', entry) == 1 then
    call('HINCRBY', 'versions', 'flow_bytes', '-' .. string.match(entry, '^%d+'))
  end
end

local function erase_flow(ref)
  unlist(call('HGET', 'flow:' .. ref, 'listed'))
  for _, key in ipairs({ 'flow:', 'inputs:' }) do call('UNLINK', key .. ref) end
end

local function keep_flow_for(ref, seconds)
  for _, key in ipairs({ 'flow:', 'inputs:' }) do call('EXPIRE', key .. ref, math.ceil(seconds)) end
end

local function list_as_ended(ref)
  local bytes = size_of('flow:' .. ref) + tonumber(call('HGET', 'flow:' .. ref, 'bytes') or 0)
  local entry, lifetime = bytes .. ' ' .. ref, math.min(self.key_lifetime, JOB_LIFETIME)
  unlist(call('HGET', 'flow:' .. ref, 'listed'))
  call('HSET', 'flow:' .. ref, 'listed', entry)
  call('ZADD', 'ended_flows', now, entry)
  call('HINCRBY', 'versions', 'flow_bytes', bytes)
  keep_flow_for(ref, lifetime)
  local limit = math.min(ENDED_BYTES, memory_share() / 2)
  for _ = 1, 100 do
    local oldest = call('ZRANGE', 'ended_flows', 0, 0, 'WITHSCORES')
    local is_over = tonumber(call('HGET', 'versions', 'flow_bytes')) > limit
    if not oldest[1] or not (is_over or tonumber(oldest[2]) < now - lifetime) then break end
    unlist(oldest[1])
    erase_flow(string.match(oldest[1], ' (.*)'))
  end
end

-- Without memory for all of a flow's inputs, none are kept.
local function add_inputs(ref, inputs)
  local key = 'flow:' .. ref
  if #inputs == 0 or call('HEXISTS', key, 'is_cut') == 1 then return end
  local bytes = call('HINCRBY', key, 'bytes', #table.concat(inputs))
  if is_full or bytes > MB / 4 and bytes > math.min(FLOW_BYTES, memory_share()) then
    call('UNLINK', 'inputs:' .. ref)
    call('HSET', key, 'is_cut', 1, 'bytes', 0)
  else
    for _, input in ipairs(inputs) do call('RPUSH', 'inputs:' .. ref, input) end
  end
end

function operations.save_flow(ref, how, summary, parts, inputs, news)
  local key = 'flow:' .. ref
  local owner = call('HGET', key, 'owner')
  if is_taken(ref) or owner and owner ~= me then return take_from(me, ref) end
  local held = summary.first and read('held:' .. me, summary.first)
  if summary.is_queued and not held then  -- the queue has given its first run to another host
    erase_flow(ref)
    call('HDEL', 'flows:' .. me, ref)
    return take_from(me, ref)
  end
  if news ~= '' then announce('flow', news) end
  wakes_others = wakes_others or news ~= '' and summary.is_awaited
  if how == 'whole' or how == 'done' then erase_flow(ref) end
  if summary.has_ended then call('HDEL', 'flows:' .. me, ref) end
  if how == 'done' then return end
  if how ~= 'whole' and not owner then return 'unknown' end
  call('HSET', key, 'owner', me)
  for name, text in pairs(parts) do
    if text == '' then call('HDEL', key, name) else call('HSET', key, name, text) end
  end
  add_inputs(ref, inputs)
  if summary.jobs then write(key, 'summary', summary) end
  if summary.has_ended then return list_as_ended(ref) end
  keep_flow_for(ref, JOB_LIFETIME)
  if summary.jobs then write('flows:' .. me, ref, summary) end
  if held and not held.flow then  -- it now goes with the flow, and is not lost with this host
    held.flow = ref
    write('held:' .. me, summary.first, held)
  end
end

-- Starts. `backfills:JOB` has, for each slot, the host that took it and when its run ended.

-- `lost:RUN` has when a slot was given up, and which host has since started each child. If the
-- slot's host returns with an attempt from before, that is no cause to start the child again.
local function note_lost(run)
  call('HSET', 'lost:' .. run, '', stamp)
  call('EXPIRE', 'lost:' .. run, HOST_LIFETIME)
end

local function follows_lost(start)
  local at = start.parent and tonumber(call('HGET', 'lost:' .. start.parent, ''))
  return at and start.parent_started < at
end

-- Why the run that a permit is asked for may not start, if there is a reason.
local function refuse_start(job, start)
  if start.flow and call('HGET', 'flow:' .. start.flow, 'owner') ~= me then
    return { delay = 0.05, waiting = 0, is_unknown = true }
  end
  local first = follows_lost(start) and read('lost:' .. start.parent, job)
  if first and first.host ~= me then return { followed_by = first.name } end
  local claim = start.slot and read('backfills:' .. job, start.slot)
  if claim and claim.host ~= me then
    local host = hosts[claim.host]
    local is_going = not claim.has_ended and host and host.lapsed == claim.lapsed
    if is_going or claim.at > start.asked then return { done_by = claim.name } end
  end
end

local function note_start(job, start)
  if start.flow then call('HSET', 'flow:' .. start.flow, start.part, start.text) end
  if follows_lost(start) then write('lost:' .. start.parent, job, { host = me, name = self.name }) end
  if start.slot then
    local claim = { host = me, name = self.name, lapsed = self.lapsed, at = now }
    write('backfills:' .. job, start.slot, claim)
    call('EXPIRE', 'backfills:' .. job, math.ceil(math.min(self.key_lifetime, JOB_LIFETIME)))
  end
end

function operations.end_backfill(job, slots)
  for _, slot in ipairs(slots) do
    local claim = read('backfills:' .. job, slot)
    if claim and claim.host == me then
      claim.has_ended, claim.at, wakes_others = true, now, true
      write('backfills:' .. job, slot, claim)
    end
  end
end
