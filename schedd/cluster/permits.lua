-- Capacity. Each host declares how much of a resource it holds, in the hash `room`. That counts
-- while its lease does, or for longer if `kept:HOST` says so.

local function usage_of(resource) return read('room', resource) or { held = {} } end

local function others_in(usage)
  local others, who = 0, nil
  for id, count in pairs(usage.held) do
    if id ~= me then others, who = others + count, id end
  end
  return others, who
end

local function declare(resource, usage, host, count)
  usage.held[host] = count > 0 and count or nil
  if next(usage.held) then write('room', resource, usage) else call('HDEL', 'room', resource) end
end

-- Frees all that the host holds, but for the `kept` permits, which are by job.
local function vacate(host, kept)
  for resource, usage in pairs(read_all('room')) do
    local permit = kept[string.match(resource, '^job/(.*)')]
    if usage.held[host] then declare(resource, usage, host, permit and permit.count or 0) end
  end
  wakes_others = true
end

-- Comes with a `hold` and a `keep` for all that the host has.
function operations.vacate()
  vacate(me, {})
  call('DEL', 'kept:' .. me)
end

function operations.keep(job, count, ends, flows)
  if count > 0 then write('kept:' .. me, job, { count = count, ends = ends, flows = flows })
  else call('HDEL', 'kept:' .. me, job) end
  return true
end

-- `usage.wanted` is the job whose queue was refused the resource, or true if any other run was.
-- What this host has just released is left to them, or its backlog could keep a lock for ever.
local promised = {}

function operations.hold(resource, count)
  local usage = usage_of(resource)
  if usage.wanted and count < (usage.held[me] or 0) then
    wakes_others, promised[resource], usage.wanted = true, usage.wanted, nil
  end
  declare(resource, usage, me, count)
end

-- A permit for one start, and up to `want` runs to use it on. `limits` is [resource, capacity]
-- pairs; a capacity of 0 only counts the start.
function operations.acquire(job, limits, rate, want, start, counts_each)
  start = type(start) == 'table' and start or {}
  local refusal, waiting, waiter = refuse_start(job, start), others_in(usage_of('waiting/' .. job))
  if refusal then return refusal end
  local usages, result = {}, { waiting = waiting }
  if start.is_backfill and waiting > 0 then  -- live slots go first
    result.full, result.host = limits[1][1], hosts[waiter].name
    return result
  end
  for i, limit in ipairs(limits) do
    local usage = usage_of(limit[1])
    local others, who = others_in(usage)
    if limit[2] > 0 and others + (usage.held[me] or 0) >= limit[2] then
      if others > 0 then usage.wanted = want == 0 or (usage.wanted or job) ~= job or job end
      write('room', limit[1], usage)
      result.full, result.host = limit[1], hosts[who or me].name
      local backfills = usage_of('backfill/' .. job)
      result.live = others + (usage.held[me] or 0) - others_in(backfills) - (backfills.held[me] or 0)
      return result
    end
    if want > 0 and (promised[limit[1]] or job) ~= job then return { delay = 0.05, waiting = 0 } end
    if counts_each == true and limit[2] > 0 then
      want = math.min(want, limit[2] - others - (usage.held[me] or 0))
    end
    usages[i] = usage
  end
  local oldest = rate[1] and tonumber(call('LINDEX', 'starts:' .. job, rate[1] - 1))
  if oldest and oldest <= now and now < oldest + rate[2] then
    result.delay = oldest + rate[2] - now
    return result
  end
  if want > 0 then
    if call('HEXISTS', 'pauses', job) == 1 then return result end
    local runs, is_held_up = pop(job, want)
    if #runs == 0 then return is_held_up and { delay = 0.25, waiting = 0 } or result end
    result.runs = runs
  end
  local count = counts_each == true and result.runs and #result.runs or 1
  for i, limit in ipairs(limits) do
    declare(limit[1], usages[i], me, (usages[i].held[me] or 0) + count)
  end
  if rate[1] then
    operations.count_start(job, rate, '')
    result.counted = stamp
  end
  if start.is_backfill then
    local backfills = usage_of('backfill/' .. job)
    declare('backfill/' .. job, backfills, me, (backfills.held[me] or 0) + 1)
  end
  note_start(job, start)
  result.granted = true
  return result
end

function operations.count_start(job, rate, permitted)
  if permitted ~= '' then call('LREM', 'starts:' .. job, 1, permitted) end
  call('LPUSH', 'starts:' .. job, stamp)
  call('LTRIM', 'starts:' .. job, 0, rate[1] - 1)
  call('EXPIRE', 'starts:' .. job, math.ceil(rate[2]))
end

-- The first of the limits that is exceeded, for a process that this host has declared already.
function operations.excess(_, limits)
  for _, limit in ipairs(limits) do
    local usage = usage_of(limit[1])
    local others, who = others_in(usage)
    if who and others + (usage.held[me] or 0) > limit[2] then
      return { full = limit[1], host = hosts[who].name }
    end
  end
  return { full = false }
end

function operations.replace(job)
  local _, holder = others_in(usage_of('job/' .. job))
  if holder then post(holder, 'replace', cjson.encode({ job = job, at = stamp })) end
end
