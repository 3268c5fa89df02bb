-- `unique`, `debounce` and `per_key` in the shared queue. A body that has any of them ends with
-- "#DIGEST,DEBOUNCES,KEY,PER_KEY" and its time, where the key is a digest too.
--
--   equal:JOB   for each digest, the ticket of the run that waits
--   busy:JOB    for each key, the runs that hosts were given
--   aside:JOB   the tickets whose key was at its limit, by key, priority and age

local function rules_of(body)
  if not (body and string.find(body, '"#', -130, true)) then return nil end  -- quick to tell
  local digest, debounces, key, limit =
    string.match(body, '"#(%x*),(%d),(%x*),(%d+)", [%d.]+%]$', -130)
  if not digest then return nil end
  return {
    digest = digest ~= '' and digest, debounces = debounces == '1',
    key = key ~= '' and key, limit = tonumber(limit),
  }
end

local function name_in(ticket) return string.sub(ticket, 17) end
local function is_retry(name) return string.sub(name, 1, 2) == 'r/' end

-- With `batch`, a ticket that is due is left there, for the caller to add with others.
local function add_ticket(job, ticket, priority, due, batch)
  if due > now then call('ZADD', 'later:' .. job, due, priority .. ' ' .. ticket)
  elseif batch then batch[#batch + 1], batch[#batch + 2] = -priority, ticket
  else call('ZADD', 'queue:' .. job, -priority, ticket) end
end

local function is_held(name)
  for id in pairs(hosts) do
    if call('HEXISTS', 'held:' .. id, name) == 1 then return true end
  end
  return false
end

local function has_rules(job)
  local keys = { prefix .. 'equal:' .. job, prefix .. 'busy:' .. job, prefix .. 'aside:' .. job }
  return redis.call('EXISTS', unpack(keys)) > 0
end

local function set_aside_as(key, ticket, priority)
  return string.format('%s %010.0f %s', key, 2 ^ 31 - priority, ticket)
end

local function bring_back(job, entry)
  local rank, ticket = string.match(entry, ' (%d+) (.*)')
  call('ZREM', 'aside:' .. job, entry)
  add_ticket(job, ticket, 2 ^ 31 - rank, 0)
  return call('HEXISTS', 'runs:' .. job, name_in(ticket)) == 1
end

-- The key's runs that hosts still have. `taken` are those that this host is about to get.
local function busy_with(job, key, taken)
  local names = {}
  for _, name in ipairs(read('busy:' .. job, key) or {}) do
    if taken[name] or is_held(name) then names[#names + 1] = name end
  end
  return names
end

local function forget_equal(job, rules, name)
  local waiting = rules.digest and read('equal:' .. job, rules.digest)
  if waiting and name_in(waiting.ticket) == name then call('HDEL', 'equal:' .. job, rules.digest) end
end

-- Whether a run may be handed out now. If not, it waits until `release_next` for its key.
local function may_take(job, rules, ticket, priority, taken)
  if rules.key then
    local names = busy_with(job, rules.key, taken)
    if #names >= rules.limit then
      call('ZADD', 'aside:' .. job, 0, set_aside_as(rules.key, ticket, priority))
      return false
    end
    names[#names + 1] = name_in(ticket)
    write('busy:' .. job, rules.key, names)
  end
  forget_equal(job, rules, name_in(ticket))
  return true
end

-- A run of this key is no longer going or next, so another may be. Returns whether one is.
local function release_next(job, rules)
  if not rules.key then return false end
  local names = busy_with(job, rules.key, {})
  if #names > 0 then write('busy:' .. job, rules.key, names)
  else call('HDEL', 'busy:' .. job, rules.key) end
  local least, most, spare = '[' .. rules.key, '(' .. rules.key .. '!', math.max(1, rules.limit - #names)
  local entry = call('ZRANGEBYLEX', 'aside:' .. job, least, most, 'LIMIT', 0, 1)[1]
  local has_next = entry ~= nil
  while entry and spare > 0 do
    if bring_back(job, entry) then spare = spare - 1 end
    entry = call('ZRANGEBYLEX', 'aside:' .. job, least, most, 'LIMIT', 0, 1)[1]
  end
  wakes_others = wakes_others or has_next
  return has_next
end

local function equal_to(job, rules)
  local waiting = rules.digest and read('equal:' .. job, rules.digest)
  return waiting and call('HEXISTS', 'runs:' .. job, name_in(waiting.ticket)) == 1 and waiting
end

-- Call when a run begins to wait, or waits again.
local function note_waiting(job, rules, ticket, priority)
  if rules.digest and not is_retry(name_in(ticket)) and not equal_to(job, rules) then
    local key = rules.key or nil
    write('equal:' .. job, rules.digest, { ticket = ticket, priority = priority, key = key })
  end
end

local function postpone(job, waiting, due)
  local ticket, priority = waiting.ticket, waiting.priority
  local before = tonumber(call('ZSCORE', 'later:' .. job, priority .. ' ' .. ticket)) or 0
  call('ZREM', 'queue:' .. job, ticket)
  add_ticket(job, ticket, priority, math.max(before, due))
  if waiting.key then
    call('ZREM', 'aside:' .. job, set_aside_as(waiting.key, ticket, priority))
    release_next(job, { key = waiting.key, limit = 1 })
  end
end
