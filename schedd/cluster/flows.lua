-- What hosts do with each other's flows: adopt them, send requests to their owners, and join them.

local FLOWS_AN_ADOPTION, NOBODY = 20, 'nobody'  -- who stands for an owner that has been forgotten

-- What stays counted for a host without a lease: its kept permits, and its files of steps, whose
-- runs go on once they are adopted.
local function still_held(host, kept)
  local counts = {}
  for _, summary in pairs(read_all('flows:' .. host)) do
    for _, job in ipairs(summary.groups) do
      counts[job] = { count = (counts[job] and counts[job].count or 0) + 1 }
    end
  end
  for job, permit in pairs(kept) do counts[job] = permit end
  return counts
end

local function give_flows_to_nobody(host)
  for ref, summary in pairs(read_all('flows:' .. host)) do write('flows:' .. NOBODY, ref, summary) end
  call('DEL', 'flows:' .. host)
  vacate(host, {})
end

-- Up to `limit` flows that this host may adopt, each as [ref, the host that lists it, summary].
-- If no host with all of a flow's jobs has come within a lease, the first job will do.
local function orphans(limit)
  local found, owners, jobs = {}, { NOBODY }, nil
  for id, host in pairs(hosts) do
    if host.expired then owners[#owners + 1] = id end
  end
  for _, id in ipairs(owners) do
    local is_kept, position = {}, '0'
    for _, permit in pairs(read_all('kept:' .. id)) do
      for _, ref in ipairs(permit.flows or {}) do is_kept[ref] = true end
    end
    local is_late = not hosts[id] or now > tonumber(hosts[id].lapsed) + self.lease
    repeat
      local page = call('HSCAN', 'flows:' .. id, position, 'COUNT', 100)
      position = page[1]
      for i = 1, #page[2], 2 do
        local ref, summary = page[2][i], cjson.decode(page[2][i + 1])
        local is_able = not is_kept[ref] and not is_taken(ref)
        jobs = jobs or is_able and (read('jobs', me) or {})
        for number, job in ipairs(summary.jobs) do
          is_able = is_able and (jobs[job] or is_late and number > 1)
        end
        if is_able then found[#found + 1] = { ref, id, summary } end
        if #found == limit then return found end
      end
    until position == '0'
  end
  return found
end

function operations.adopt()
  local adopted = {}
  for _, orphan in ipairs(orphans(FLOWS_AN_ADOPTION)) do
    local ref, id, summary = unpack(orphan)
    local owner, held = call('HGET', 'flow:' .. ref, 'owner'), read('held:' .. id, summary.first)
    call('HDEL', 'flows:' .. id, ref)
    for _, job in ipairs(summary.groups) do
      local usage = usage_of('job/' .. job)
      usage.held[me] = (usage.held[me] or 0) + 1
      declare('job/' .. job, usage, id, (usage.held[id] or 0) - 1)
    end
    if owner then
      take_from(owner, ref)
      unlist(call('HGET', 'flow:' .. ref, 'listed'))
      call('HSET', 'flow:' .. ref, 'owner', me)
      write('flows:' .. me, ref, summary)
      for _, job in ipairs(summary.jobs) do  -- a cancel that the owner has not heard of
        local at = hosts[id] and tonumber(call('GET', 'cancelled:' .. job))
        if at and at >= hosts[id].seen then call('HSET', 'flow:' .. ref, 'stop/' .. job, at) end
      end
      if held and held.flow then
        call('HDEL', 'held:' .. id, summary.first)
        write('held:' .. me, summary.first, held)
      end
    end
    adopted[#adopted + 1] = { ref, summary.groups }
  end
  return adopted
end

function operations.read_flow(ref, start)
  local inputs, bytes, total = {}, 0, call('LLEN', 'inputs:' .. ref)
  while start + #inputs < total and bytes < BYTES_A_REPLY and #inputs < 2000 do
    for _, input in ipairs(call('LRANGE', 'inputs:' .. ref, start + #inputs, start + #inputs + 4)) do
      inputs[#inputs + 1], bytes = input, bytes + #input
    end
  end
  return { inputs = inputs, parts = start + #inputs >= total and call('HGETALL', 'flow:' .. ref) }
end

-- A request is also kept with the flow, for whoever adopts it if its owner does not answer.
function operations.ask_owner(ref, verb, request, owner_name)
  local key = 'flow:' .. ref
  local owner, summary = unpack(call('HMGET', key, 'owner', 'summary'))
  if summary then
    call('HSET', key, 'ask/' .. verb, request)
    call('HSET', 'flows:' .. (hosts[owner] and owner or NOBODY), ref, summary)
  end
  for id, host in pairs(hosts) do
    if id == owner or not owner and host.name == owner_name and not host.expired then
      post(id, 'request', cjson.encode({ flow = ref, verb = verb, request = request }))
      summary, wakes_others = true, true
    end
  end
  return summary and 'passed on' or 'gone'
end

function operations.supersede(job, begun)
  for id, host in pairs(hosts) do
    if id ~= me and not host.expired and call('EXISTS', 'flows:' .. id) == 1 then
      post(id, 'supersede', cjson.encode({ job = job, begun = begun }))
    end
  end
end

-- Every host that has the child may ask, and the first one gets it.
function operations.follow(parent, children, event)
  local won = {}
  for _, child in ipairs(children) do
    if is_before(call('HGET', 'joined:' .. child, parent) or '0-0', event) then
      call('HSET', 'joined:' .. child, parent, event)
      call('EXPIRE', 'joined:' .. child, JOB_LIFETIME)
      won[#won + 1] = child
    end
  end
  return won
end

-- A join is a text that only hosts read, and the set of parents that 0.1.0 counts with.
local function join_of(child)
  local text, parents = call('GET', 'join:' .. child) or '', call('SMEMBERS', 'parents:' .. child)
  table.sort(parents)
  local version = redis.sha1hex(text .. '\n' .. table.concat(parents, '\n'))
  return { text = text, parents = parents, version = version }
end
operations.read_join = join_of

function operations.swap_join(child, version, text, parents, flow)
  if join_of(child).version == version and not is_taken(flow) then
    call('SET', 'join:' .. child, text, 'EX', JOB_LIFETIME)
    call('DEL', 'parents:' .. child)
    if #parents > 0 then call('SADD', 'parents:' .. child, unpack(parents)) end
    call('EXPIRE', 'parents:' .. child, JOB_LIFETIME)
    announce('join', cjson.encode({ job = child }))
  end
  return join_of(child)
end
