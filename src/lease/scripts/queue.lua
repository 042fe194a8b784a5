-- QUEUE orders the waiters. DEADLINES says when each loses its place unless it asks again.

local function dequeue(place)
  redis.call('ZREM', DEADLINES, place)
  return redis.call('ZREM', QUEUE, place) == 1
end

local function first_waiter()
  local first = redis.call('ZRANGE', QUEUE, '0', '0')[1]
  if not first then return nil end
  local gone = redis.call('ZRANGE', DEADLINES, '-inf', digits(micros()), 'BYSCORE')
  if not gone[1] then return first end
  for _, place in ipairs(gone) do dequeue(place) end
  return redis.call('ZRANGE', QUEUE, '0', '0')[1]
end

-- Waiters also poll, so an ACL without channels only makes them slower.
local function wake_first(publish, channel)
  local first = first_waiter()
  -- The channel of its `Owner::group`.
  if first then redis.pcall(publish, channel .. ':' .. string.sub(first, 1, 4), first) end
  redis.pcall(publish, channel, '')
end
