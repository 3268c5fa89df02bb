-- Events are for all hosts, and mail is for one. Both are bounded in bytes. When a stream's oldest
-- entries are dropped, `versions` notes its first, so that a reader knows if it has missed any.

local EVENTS_KEPT, EVENT_BYTES, MAIL_BYTES = 100000, 64 * MB, 512 * MB
local MEASURE_BYTES, MEASURE_SECONDS = MB / 4, 10
local added, posted_to = 0, {}

local function announce(kind, body)
  call('XADD', 'events', 'MAXLEN', '~', EVENTS_KEPT, '*', kind, body, 'host', me)
  added = added + #body
  -- Few large entries fit, so they must be read soon.
  wakes_others = wakes_others or #body > MEASURE_BYTES
end

local function post(host, kind, body)
  call('XADD', 'mail:' .. host, '*', kind, body, 'host', me)
  call('EXPIRE', 'mail:' .. host, MAIL_LIFETIME)
  added, posted_to[host] = added + #body, true
end

local function as_list(texts) return '[' .. table.concat(texts, ',') .. ']' end

-- A host's heirs have its state under later ids, and so await the same runs.
local function post_each(kind, texts_by_host)
  for host, texts in pairs(texts_by_host) do
    local body = as_list(texts)
    post(host, kind, body)
    for _, heir in ipairs(call('SMEMBERS', 'heirs:' .. host)) do
      if hosts[heir] then post(heir, kind, body) end
    end
  end
end

local function append(lists, key, value)
  lists[key] = lists[key] or {}
  table.insert(lists[key], value)
end

local function is_before(id, other)
  local millis, number = string.match(id, '(%d+)-(%d+)')
  local other_millis, other_number = string.match(other, '(%d+)-(%d+)')
  if millis ~= other_millis then return tonumber(millis) < tonumber(other_millis) end
  return tonumber(number) < tonumber(other_number)
end

local function size_of(key)  -- a server may refuse to say, and `status` then warns of that
  return tonumber(redis.pcall('MEMORY', 'USAGE', prefix .. key, 'SAMPLES', 0)) or 0
end

local function trim(key, limit)
  local before = call('XLEN', key)
  local length = before
  while length > 1 and size_of(key) > limit do
    length = math.floor(length * 0.8)
    call('XTRIM', key, 'MAXLEN', length)
  end
  if length < before then
    call('HSET', 'versions', 'first:' .. key, call('XRANGE', key, '-', '+', 'COUNT', 1)[1][1])
  end
end

-- A quarter of `maxmemory`, which is what the events may take, and so may all mailboxes together.
local function memory_share()
  local info = redis.pcall('INFO', 'memory')
  local most = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  return most > 0 and most / 4 or is_full and 2 * MB or math.huge
end

-- A host that has its lease loses no mail. It is marked as behind, and its runs wait meanwhile.
local function bound_streams()
  self.unmeasured = (self.unmeasured or 0) + added
  local is_due = is_full or self.unmeasured > MEASURE_BYTES
    or math.abs(now - (self.measured or 0)) > MEASURE_SECONDS
  local count = 0
  for id, host in pairs(hosts) do
    count, posted_to[id], is_due = count + 1, true, is_due or host.is_behind
  end
  if not is_due then return end
  self.unmeasured, self.measured = 0, now
  local share = memory_share()
  trim('events', math.max(MB, math.min(EVENT_BYTES, share)))
  local limit = math.max(MB, math.min(MAIL_BYTES, share / count))
  for id in pairs(posted_to) do
    local host, key = hosts[id], 'mail:' .. id
    local is_behind = size_of(key) > limit or nil
    if is_behind and (not host or host.expired) then
      trim(key, limit)
      is_behind = nil
    end
    if host and host.is_behind ~= is_behind then
      host.is_behind = is_behind
      write('hosts', id, host)
    end
  end
end

-- The entries after `position`, and whether there may be more.
local function read_stream(key, position)
  local entries, bytes = {}, 0
  while #entries < 200 and bytes < BYTES_A_REPLY do
    local page = call('XRANGE', key, '(' .. position, '+', 'COUNT', 5)
    for _, entry in ipairs(page) do
      entries[#entries + 1], bytes, position = entry, bytes + #entry[2][2], entry[1]
    end
    if #page < 5 then return entries, false end
  end
  return entries, true
end

function operations.ask_for_records(since)
  announce('resend', cjson.encode({ since = since }))
  wakes_others = true
end
