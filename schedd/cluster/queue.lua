-- The shared queue. `runs:JOB` has the body of every run that is not final. A ticket stands for it
-- in `queue:JOB`, in `later:JOB`, or in what a host holds. Tickets sort by age.

local MOST_WAITING, LARGEST_ENTRY, LATE = 1000000, MB + 4096, 1
local MOST_SET_ASIDE = 5000  -- by one `pop`

local function ref_of(name) return string.match(name, '^r/%d+/(.*)') or name end
local function created_of(body) return tonumber(string.match(body, '([%d.]+)%]$', -30)) end

local function note_readiness(job)
  local later = call('ZRANGE', 'later:' .. job, 0, 0, 'WITHSCORES')[2]
  if call('EXISTS', 'queue:' .. job) == 1 then call('ZADD', 'ready', 0, job)
  elseif later then call('ZADD', 'ready', later, job)
  else call('ZREM', 'ready', job) end
end

local function make_due(job, entry)
  local priority, ticket = string.match(entry, '^(%S+) (.*)$')
  call('ZREM', 'later:' .. job, entry)
  add_ticket(job, ticket, tonumber(priority), 0)
end

-- Calls `visit` with each field of a hash or member of a sorted set that matches, and its value.
local function scan(command, key, pattern, visit)
  local position = '0'
  repeat
    local page = call(command, key, position, 'MATCH', pattern, 'COUNT', 1000)
    position = page[1]
    for i = 1, #page[2], 2 do visit(page[2][i], page[2][i + 1]) end
  until position == '0'
end

local function is_open(job, name) return call('HEXISTS', 'runs:' .. job, name) == 1 or is_held(name) end

-- Hands this host up to `limit` runs, each as [name, body, record of its earlier attempts].
-- Also returns whether it stopped at a run whose host has too much mail, or for its own sake.
local function pop(job, limit)
  for _, entry in ipairs(call('ZRANGEBYSCORE', 'later:' .. job, 0, now, 'LIMIT', 0, 2000)) do
    make_due(job, entry)
  end
  local runs, held, bytes, is_held_up = {}, {}, 0, false
  local taken, set_aside = {}, 0
  local has_tried, behind = call('EXISTS', 'tried:' .. job) == 1, nil
  for id, host in pairs(hosts) do
    if host.is_behind and id ~= me then
      behind = behind or {}
      behind[id] = true
    end
  end
  local bodies = prefix .. 'runs:' .. job
  repeat
    local page, seen = call('ZRANGE', 'queue:' .. job, 0, limit - #runs - 1, 'WITHSCORES'), 0
    for i = 1, #page, 2 do
      local ticket, name, priority = page[i], name_in(page[i]), -tonumber(page[i + 1])
      is_held_up = set_aside == MOST_SET_ASIDE or behind and behind[string.match(name, '^[^/]*')]
      if is_held_up or bytes >= BYTES_A_REPLY then break end
      seen = seen + 1
      local body = redis.call('HGET', bodies, name)  -- none if it was cancelled
      local rules = rules_of(body)
      if rules and not may_take(job, rules, ticket, priority, taken) then
        set_aside = set_aside + 1
      elseif body then
        held[#held + 1], taken[name] = name, rules and true
        held[#held + 1] = cjson.encode({ job = job, ticket = ticket, priority = priority })
        local tried = has_tried and call('HGET', 'tried:' .. job, name) or nil
        runs[#runs + 1], bytes = { name, body, tried }, bytes + #body
      end
    end
    if seen > 0 then call('ZREMRANGEBYRANK', 'queue:' .. job, 0, seen - 1) end
  until seen == 0 or #runs == limit
  call_with('HSET', 'held:' .. me, held)
  note_readiness(job)
  return runs, is_held_up
end

-- Keys. The first run with a key has the key's name, "k/JOB/KEY", as its ref. Once that run has
-- been cancelled, `key:NAME` holds the ref of the run that has the key, or is empty.

local function key_seconds() return math.ceil(math.min(self.key_lifetime, 100 * JOB_LIFETIME)) end

local function give_key(key, ref) call('SET', 'key:' .. key, ref, 'EX', key_seconds()) end

local function free_key(key, name)
  if (call('GET', 'key:' .. key) or key) == ref_of(name) then give_key(key, '') end
end

local function forget_old_keys() call('ZREMRANGEBYSCORE', 'keys', 0, now - self.key_lifetime) end

-- Returns the ref that a run with a key is to have, and whether the run is to be added.
local function take_key(key, own_ref, is_refusing)
  local holder = call('GET', 'key:' .. key)
  if holder == '' and not own_ref then return key, false end  -- as 0.1.0 left it in an outbox
  if holder ~= '' and (holder or call('ZSCORE', 'keys', key)) then return holder or key, false end
  if is_refusing then return false, false end
  if holder then give_key(key, own_ref) else call('ZADD', 'keys', now, key) end
  return holder and own_ref or key, true
end

-- As `take_key`. `alias:NAME` holds the key of the first run that had that alias.
local function take_key_or_alias(key, own_ref, alias, is_refusing)
  if not alias or alias == '' then return take_key(key, own_ref, is_refusing) end
  local ref, is_new = take_key(call('GET', 'alias:' .. alias) or key, own_ref, is_refusing)
  if is_new then call('SET', 'alias:' .. alias, key, 'NX', 'EX', key_seconds()) end
  return ref, is_new
end

-- Those of the runs that have ended.
function operations.over(job, names)
  local over = {}
  for _, name in ipairs(names) do
    if not is_open(job, name) then over[#over + 1] = name end
  end
  return over
end

local function put(job, runs, is_refusing)
  local unused, notes, queued, bodies = {}, {}, {}, prefix .. 'runs:' .. job
  local number = call('HINCRBY', 'versions', 'tickets', #runs) - #runs
  forget_old_keys()
  for i, run in ipairs(runs) do
    local name, body, how, ticket, is_new = run[1], run[4], run[5], nil, false
    local rules = rules_of(body)
    if how == 'back' then
      local held = read('held:' .. me, name)
      if held and call('HEXISTS', 'runs:' .. job, name) == 1 then
        ticket = held.ticket
        call('HSET', 'runs:' .. job, name, body)
      end
      call('HDEL', 'held:' .. me, name)
      if rules then release_next(job, rules) end
    elseif rules and rules.digest and not is_retry(name) then
      local equal, asked = equal_to(job, rules), name
      if equal then name = name_in(equal.ticket)
      elseif is_refusing and call('HEXISTS', 'runs:' .. job, name) == 0 then name = false
      else is_new = true end
      if equal and name ~= asked and rules.debounces then postpone(job, equal, run[3]) end
      notes[#notes + 1] = { asked, name, name == asked }
    elseif how == 'keyed' then
      name, is_new = take_key_or_alias(name, run[6], run[7], is_refusing)
      -- After lost writes a host puts a run again, and may find that very run there.
      local found = name and not is_new and call('HGET', 'runs:' .. job, name)
      local is_own = is_new or found and created_of(found) == created_of(body)
      notes[#notes + 1] = { run[6] or run[1], name, is_own or false }
    elseif is_refusing and call('HEXISTS', 'runs:' .. job, name) == 0 then
      notes[#notes + 1], name = { name, false, false }, false
    else
      is_new = true
    end
    if is_new and redis.call('HSETNX', bodies, name, body) == 1 then
      ticket = string.format('%016d', number + i) .. name
    end
    if ticket and rules then note_waiting(job, rules, ticket, run[2]) end
    if ticket then add_ticket(job, ticket, run[2], run[3], not rules and queued)
    elseif name then unused[#unused + 1] = name end
  end
  call_with('ZADD', 'queue:' .. job, queued)
  note_readiness(job)
  wakes_others = true
  for _, name in ipairs(operations.over(job, unused)) do notes[#notes + 1] = name end
  return notes
end

function operations.put(job, runs) return put(job, runs, is_full) end

local function note_attempts(job, name, record)
  call('HSET', 'tried:' .. job, name, record)
  call('EXPIRE', 'tried:' .. job, JOB_LIFETIME)  -- a host with 0.1.0 leaves its fields behind
end

function operations.report(job, reports)
  local news, mail = {}, {}
  for _, report in ipairs(reports) do
    local name, record, origin, is_news = unpack(report)
    if call('HEXISTS', 'held:' .. me, name) + call('HEXISTS', 'runs:' .. job, name) == 2 then
      note_attempts(job, name, record)
      if is_news then news[#news + 1] = record end
      if origin ~= '' then append(mail, origin, record) end
    end
  end
  if #news > 0 then announce('open', as_list(news)) end
  post_each('open', mail)
end

function operations.hasten(job, name)
  scan('ZSCAN', 'later:' .. job, '*' .. string.gsub(name, '%p', '\\%0'), function(entry)
    if name_in(string.match(entry, ' (.*)')) == name then make_due(job, entry) end
  end)
  note_readiness(job)
  wakes_others = true
end

-- Each retry has a name of its own, which `keys` lets one host use.
function operations.reopen(job, retries)
  local verdicts, news, queued = {}, {}, {}
  for i, retry in ipairs(retries) do
    local name, previous, record, key, run = unpack(retry)
    local holder = key ~= '' and call('GET', 'key:' .. key)
    if call('ZSCORE', 'keys', name) then
      verdicts[i] = is_open(job, name) and 'elsewhere' or 'ended'
    elseif is_open(job, previous) or (is_full and run[1]) then
      verdicts[i] = 'later'
    elseif holder and holder ~= '' and holder ~= ref_of(name) then
      verdicts[i] = 'key taken'
    else
      verdicts[i], news[#news + 1] = 'granted', record
      call('ZADD', 'keys', now, name)
      if holder == '' then give_key(key, ref_of(name)) end
      if run[1] then
        queued[#queued + 1] = run
        note_attempts(job, name, record)
      else
        write('held:' .. me, name, { job = job })
      end
    end
  end
  if #news > 0 then
    announce('open', as_list(news))
    put(job, queued, false)
  end
  return verdicts
end

function operations.finish(job, records)
  local news, mail, refused = {}, {}, {}
  local has_tried, is_ruled, has_next = call('EXISTS', 'tried:' .. job) == 1, has_rules(job), false
  local names, seen, released, ended = {}, {}, {}, {}
  for i, record in ipairs(records) do names[i] = record[1] end
  local held = call_with('HMGET', 'held:' .. me, names)
  -- Deletions are made together, at the end or before anything that they would change is read.
  local function delete()
    call_with('HDEL', 'held:' .. me, released)
    call_with('HDEL', 'runs:' .. job, ended)
    released, ended = {}, {}
  end
  for i, record in ipairs(records) do
    local name, how, text, origin, is_news, key, flow = unpack(record)
    if seen[name] then
      delete()
      held[i] = call('HGET', 'held:' .. me, name)
    end
    seen[name] = true
    local rules = is_ruled and rules_of(call('HGET', 'runs:' .. job, name))
    local is_lost = is_taken(flow)
    local is_holder = not is_lost and held[i]
    -- If this server has lost the run, and nobody else is to queue it again, its result stands.
    if how == 'queued' and origin == '' and self.forgotten > self.lapsed then
      is_holder = is_holder or not (is_lost or is_open(job, name))
    end
    if is_holder then released[#released + 1] = name end
    if is_holder and how ~= '' then ended[#ended + 1] = name end
    if is_lost then  -- the flow's new owner reports it
    elseif how == 'queued' and not is_holder then
      if flow and flow ~= '' then take_from(me, flow) end
      refused[#refused + 1] = { name, call('HGET', 'runs:' .. job, name) }
    elseif how == '' or is_holder or call('HDEL', 'runs:' .. job, name) == 1
      -- A retry can be cancelled outside the queue: on the host that has it, or before one does.
      or is_retry(name) and (call('ZADD', 'keys', 'NX', now, name) == 1 or is_open(job, name)) then
      if is_news then news[#news + 1] = text end
      if origin ~= '' then append(mail, origin, text) end
      if has_tried then call('HDEL', 'tried:' .. job, name) end
      if key and key ~= '' then free_key(key, name) end
      if rules then
        delete()
        forget_equal(job, rules, name)
        has_next = release_next(job, rules) or has_next
      end
      -- Another host may have to stop it, or be waiting for it.
      wakes_others = wakes_others or how == 'cancelled'
        or (is_news and string.find(name, '^[kur]/'))
    end
  end
  delete()
  if has_next then note_readiness(job) end
  if #news > 0 then announce('ended', as_list(news)) end
  post_each('ended', mail)
  return refused
end

function operations.reclaim(job, records)
  local taken, elsewhere = {}, {}
  for _, record in ipairs(records) do
    local name = record[1]
    local is_free = call('HEXISTS', 'held:' .. me, name) == 1 or not is_held(name)
    if is_free and call('HEXISTS', 'runs:' .. job, name) == 1 then taken[#taken + 1] = record
    else elsewhere[#elsewhere + 1] = name end
  end
  operations.finish(job, taken)
  return { elsewhere = elsewhere }
end

-- A request can be late, if Redis or the daemon was down. It then spares the runs added since.
function operations.cancel(job, at)
  local is_late = type(at) == 'number' and at < now - LATE
  local slash = string.find(job, '/', 1, true) and '//' or '/'  -- as in names.key_ref
  scan('HSCAN', 'runs:' .. job, is_late and '*' or '[kurx]/*', function(name, body)
    if is_late and created_of(body) > at then return end
    local key = string.find(name, '^[kurx]/') and cjson.decode(string.match(body, '[^!].*'))[3]
    if type(key) == 'string' then free_key('k' .. slash .. job .. slash .. key, name) end
    if is_late then
      for _, hash in ipairs({ 'runs:', 'tried:' }) do call('HDEL', hash .. job, name) end
    end
  end)
  if not is_late then
    for _, key in ipairs({ 'runs:', 'queue:', 'later:', 'tried:', 'equal:', 'aside:' }) do
      call('UNLINK', key .. job)
    end
  end
  for _, entry in ipairs(call('ZRANGE', 'aside:' .. job, 0, -1)) do bring_back(job, entry) end
  note_readiness(job)
  local request = cjson.encode({ job = job, at = is_late and string.format('%.6f', at) or stamp })
  for id, host in pairs(hosts) do
    if id ~= me then post(id, 'cancel', request) end
    for name in pairs(host.kept_until and not is_late and read_all('kept:' .. id) or {}) do
      if name == job or string.sub(name, 1, #job + 1) == job .. ':' then  -- or one of its steps
        call('HDEL', 'kept:' .. id, name)
        host.kept_until = 0
        write('hosts', id, host)
      end
    end
  end
  call('SET', 'cancelled:' .. job, is_late and at or stamp, 'EX', HOST_LIFETIME)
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
-- A full server takes it too, since it only moves.
function operations.admit(id, job, run, _, problem)
  local entry = call('XRANGE', 'inbox', id, id)[1]
  if not entry then return end
  if problem == '' and call('HLEN', 'runs:' .. job) >= MOST_WAITING then
    problem = 'the queue is full'
  end
  if problem == '' then put(job, { run }, false) end
  remove_entry(id, problem, entry[2])
end
