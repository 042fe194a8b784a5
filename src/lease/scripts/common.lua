-- The files of this folder make one script, which carries out a batch of calls. Each call is safe to run twice.
-- A reply is one string, which costs far less than a table: outcome, token, milliseconds, waiters, the marker's start
-- and the holder's field. Whatever is empty or zero at the end may be left out.
local call, try, format = redis.call, redis.pcall, string.format
local verbs = {}

-- The keys and the terms of the call in hand. A renewal has only the first key, so that it goes on working while a
-- cluster slot migrates.
local LOCK, QUEUE, DEADLINES, MARKER, DONE, COUNTER, terms

-- tostring would round a token.
local function digits(number) return format('%d', number) end

local function reply(outcome, token, millis, waiters, since, field)
  return format('%s %d %d %d %d ', outcome, token, millis, waiters, since) .. (field or '')
end

local clock
local function micros()
  if not clock then
    local time = call('TIME')
    clock = time[1] * 1000000 + time[2]
  end
  return clock
end

local function field_of(token_digits, owner, details) return 'holdfast ' .. token_digits .. ' ' .. owner .. ' ' .. details end

-- The field in the lock, which is empty for a key of another type.
local function occupant()
  local fields = try('HKEYS', LOCK)
  if not fields.err then return fields[1] end
  if not string.find(fields.err, '^WRONGTYPE') then error(fields) end
  return ''
end

-- The field, token and owner in the lock. Only an empty field if another client holds it.
local function holder()
  local field = occupant()
  if not field then return nil end
  local token, owner = string.match(field, '^holdfast (%d+) (%S+) ')
  return token and field or '', tonumber(token), owner
end

-- The lock's field, if it begins with `stem`: that of one grant, up to its details.
local function field_from(stem)
  local field = occupant()
  return field and string.find(field, stem, 1, true) == 1 and field
end

-- A call that fails is not rolled back, and a lock without an end would be taken for ever.
local function occupy(field, holds, ttl)
  call('HSET', LOCK, field, holds)
  local expiry = try('PEXPIRE', LOCK, ttl)
  if expiry ~= 1 then
    call('DEL', LOCK)
    error(expiry)
  end
end

-- The lease's time to live, also in digits. A token is the time at which its grant began, so the longest hold needs no
-- record of its own.
local function time_to_live(token)
  local ttl = terms.max_hold and terms.max_hold - math.max(0, math.floor((micros() - token) / 1000))
  if ttl and ttl < terms.lease then return ttl, digits(ttl) end
  terms.lease_digits = terms.lease_digits or digits(terms.lease)
  return terms.lease, terms.lease_digits
end
