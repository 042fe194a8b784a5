-- Tells whether this Redis may have forgotten a lease. The calls of a batch share one marker, which is read once.
local LONGEST_LEASE = 3600000
local epoch, marked_term, since, first, last_token, stored_token

local function info_value(info, name)
  local _, last = string.find(info, name, 1, true)
  if not last then error('INFO does not report ' .. name) end
  return string.sub(info, last + 1, string.find(info, '\r', last, true) - 1)
end

local function mark(term, replaces)
  call('HSET', MARKER, 'epoch', epoch, 'since', digits(micros()), 'first', replaces and '0' or '1', 'term', digits(term))
  marked_term, since, first = term, micros(), not replaces
end

local function read_marker()
  local info = call('INFO', 'stats', 'replication')
  epoch = info_value(info, '\nmaster_replid:') .. ' ' .. info_value(info, '\nevicted_keys:')
  local stored = call('HMGET', MARKER, 'epoch', 'term', 'since', 'first', 'last')
  last_token = tonumber(stored[5]) or 0
  stored_token = last_token
  if stored[1] ~= epoch then return mark(terms.term or 0, stored[1]) end
  marked_term, since, first = tonumber(stored[2]), tonumber(stored[3]), stored[4] == '1'
end

-- When grants may start. Sets `since`, when this unbroken stretch of data began.
local function opening()
  if not since then read_marker() end
  if terms.term and terms.term ~= marked_term then mark(terms.term, true) end
  if first and since <= (terms.trusted_until or 0) then return 0 end
  -- A wait that was looked up before this loss may not allow for every lease that it took.
  local wait = terms.marker and terms.marker ~= since and LONGEST_LEASE or terms.wait or 0
  return since + (wait + (terms.node_timeout or 0)) * 1000
end

local function recovering(opens, field, waiters)
  local now = micros()
  return reply(since == now and 'forgot' or 'recovering', 0, math.ceil((opens - now) / 1000), waiters, since, field)
end
