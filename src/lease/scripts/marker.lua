-- Tells whether this Redis may have forgotten a lease.

local function info_value(info, name)
  local _, last = string.find(info, name, 1, true)
  if not last then error('INFO does not report ' .. name) end
  return string.sub(info, last + 1, string.find(info, '\r', last, true) - 1)
end

-- Returns when this unbroken stretch of data began, the last token, and when grants may start.
-- A marker that replaced none, made no later than `trusted_until`, needs no wait.
local function marker(now, wait, trusted_until, term)
  local info = redis.call('INFO', 'stats', 'replication')
  local epoch = info_value(info, '\nmaster_replid:') .. ' ' .. info_value(info, '\nevicted_keys:')
  local known, since, last, first, known_term = unpack(redis.call('HMGET', MARKER, 'epoch', 'since', 'last', 'first', 'term'))
  if known ~= epoch or (term ~= '0' and term ~= known_term) then
    since, first = now, known and '0' or '1'
    redis.call('HSET', MARKER, 'epoch', epoch, 'since', digits(now), 'first', first, 'term', term)
  end
  since = tonumber(since)
  local trusted = first == '1' and since <= trusted_until
  return since, tonumber(last) or 0, trusted and 0 or since + wait * 1000
end

local function recovering(now, since, opens, field, waiters)
  return reply(since == now and 'forgot' or 'recovering', 0, math.ceil((opens - now) / 1000), waiters, since, field)
end
