-- Slots. Whoever moves a job's cursor owns every slot that it passes, and holds them until it has
-- recorded the last.

local CORRECTION, EARLIEST_CLAIM, USUAL_LEAD = 3 * 3600, 7, 1

-- Since Redis last lost writes: `hosts` says for each known host whether it has restored its
-- cursors. Those are all the hosts only if one of them was in touch until the loss.
local recovery = read('versions', 'recovery')

local function cursor_of(job)
  local cursor, owner = string.match(call('GET', 'cursor:' .. job) or '', '^(%d+) (.*)$')
  if cursor and tonumber(cursor) <= now + CORRECTION then return tonumber(cursor), owner end
end

local function is_restored()
  for _, has_restored in pairs(recovery.hosts) do
    if not has_restored then return false end
  end
  return true
end

function operations.restore(cursors, peers, was_in_touch)
  for job, cursor in pairs(cursors) do
    if cursor > (cursor_of(job) or 0) and cursor <= now + EARLIEST_CLAIM then
      call('SET', 'cursor:' .. job, cursor .. ' ', 'EX', JOB_LIFETIME)
    end
  end
  if not recovery then return end
  for _, id in ipairs(peers) do recovery.hosts[id] = recovery.hosts[id] or false end
  recovery.hosts[me], recovery.knows_all = true, recovery.knows_all or was_in_touch
  write('versions', 'recovery', recovery)
end

-- If a host may have run the slot and this server has forgotten, the time up to which that holds.
local function doubtful_until(slot)
  local lost_until = recovery and math.floor(recovery.since + USUAL_LEAD) or 0
  local is_early = slot <= lost_until
  if is_early and not (recovery.knows_all and is_restored()) then return lost_until end
end

-- Returns the time after which the slots are this host's.
local function move_cursor(job, cursor, own_cursor, slot)
  call('SET', 'cursor:' .. job, slot .. ' ' .. self.name, 'EX', JOB_LIFETIME)
  local after = math.max(cursor, own_cursor)
  if after > cursor then  -- the job is new to this host, and others may have had slots meanwhile
    announce('passed', cjson.encode({ job = job, after = cursor, last = after, name = self.name }))
  end
  return after
end

function operations.claim(job, slot, own_cursor, first, only_looks)
  local cursor, owner = cursor_of(job)
  cursor = cursor or own_cursor
  local result = { cursor = cursor, host = owner }
  if only_looks == true then return result end
  -- A host whose clock has just leapt ahead must not take the slots up to there.
  if cursor >= slot or slot > now + EARLIEST_CLAIM then return result end
  local lost_until = doubtful_until(math.max(cursor + 1, first or 0))
  if lost_until then
    -- With a cursor that is news to it, the host works out its first slot again.
    result.must_wait = cursor > own_cursor or now < recovery.deadline and not is_restored()
    if result.must_wait then return result end
    result.doubtful_until = lost_until
  end
  local after = move_cursor(job, cursor, own_cursor, slot)
  write('held:' .. me, 's/' .. job .. '/' .. slot, { job = job, slot = slot, after = after })
  result.won, result.after = true, after
  return result
end

-- `closed:JOB` has when each former schedule was dropped. A host that was away at that time drops
-- it later, and must not take the slots in between for missed.
function operations.close(job, keys, own_cursor, last, dropped, is_removed)
  local version, cursor = redis.sha1hex(keys), cursor_of(job) or own_cursor
  local earlier = tonumber(call('HGET', 'closed:' .. job, version))
  if earlier and earlier > own_cursor then
    last = math.min(last, earlier)
  elseif not is_removed then
    call('HSET', 'closed:' .. job, version, math.min(dropped, math.floor(now)))
    call('EXPIRE', 'closed:' .. job, JOB_LIFETIME)
  end
  local after = math.max(cursor, own_cursor)
  if last <= after or last > now + EARLIEST_CLAIM then return {} end
  if not is_removed then move_cursor(job, cursor, own_cursor, last) end
  return { after = after, last = last, is_doubtful = doubtful_until(after + 1) ~= nil }
end

function operations.disown(job, slot)
  if call('HDEL', 'held:' .. me, 's/' .. job .. '/' .. slot) == 1 then
    announce('disowned', cjson.encode({ job = job, slot = slot, name = self.name }))
  end
end

-- Pauses, chains and lists of jobs

function operations.pause(job, reason)
  local function is_with_all(text) return string.find(text, 'paused with --all', 1, true) == 1 end
  local function has_note(text) return string.find(text, ': ', 1, true) end
  local before = call('HGET', 'pauses', job)
  if not reason then
    call('HDEL', 'pauses', job)
  elseif not before or (is_with_all(before) or has_note(reason)) and not is_with_all(reason) then
    call('HSET', 'pauses', job, reason)
  end
  call('HSET', 'versions', 'pauses', stamp)
  wakes_others = true
end
operations.resume = operations.pause

function operations.audited(entry)
  announce('audited', entry)
end

-- These two are for what 0.1.0 has left in an outbox. Returns whether the child is now to run.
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
