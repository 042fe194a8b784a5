-- QUEUE orders the waiters. DEADLINES says when each loses its place unless it asks again.

local function dequeue(place)
  call('ZREM', DEADLINES, place)
  return call('ZREM', QUEUE, place) == 1
end

local function first_waiter()
  local head = call('ZRANGE', QUEUE, '0', '0')[1]
  if not head then return nil end
  local gone = call('ZRANGE', DEADLINES, '-inf', digits(micros()), 'BYSCORE')
  if not gone[1] then return head end
  for _, place in ipairs(gone) do dequeue(place) end
  return call('ZRANGE', QUEUE, '0', '0')[1]
end

-- Waiters also poll, so an ACL without channels only makes them slower.
local function publish(channel, message) try(terms.node_timeout and 'SPUBLISH' or 'PUBLISH', channel, message) end

-- Tells observers. `tagged` is the lock's key as `Key::tagged` gives it.
local function announce(tagged) publish('holdfast:wake:' .. tagged, '') end

local function wake_first(tagged)
  local head = first_waiter()
  -- The channel of its `Owner::group`.
  if head then publish('holdfast:wake:' .. tagged .. ':' .. string.sub(head, 1, 4), head) end
end
