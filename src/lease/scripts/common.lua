-- Goes in front of every script. Each script is safe to run twice with the same arguments.
-- A reply is one string, which costs far less than a table: outcome, token, milliseconds, waiters, the marker's start
-- and the holder's field. Whatever is empty or zero at the end is left out, of the reply as of the keys and arguments.
-- `renew` passes only the first key, so that it goes on working while a cluster slot migrates.
local LOCK, QUEUE, DEADLINES, MARKER, DONE, COUNTER = unpack(KEYS)

-- tostring would round a token.
local function digits(number) return string.format('%d', number) end

local function reply(outcome, token, millis, waiters, since, field)
  return string.format('%s %d %d %d %d ', outcome, token, millis, waiters, since) .. (field or '')
end

local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function field_of(token_digits, owner, details) return 'holdfast ' .. token_digits .. ' ' .. owner .. ' ' .. details end

-- The field, token and owner in the lock. Only an empty field if another client holds it.
local function holder()
  local fields = redis.pcall('HKEYS', LOCK)
  if fields.err then
    if not string.find(fields.err, '^WRONGTYPE') then error(fields) end
    return ''
  end
  if not fields[1] then return nil end
  local token, owner = string.match(fields[1], '^holdfast (%d+) (%S+) ')
  return token and fields[1] or '', tonumber(token), owner
end

-- A script that fails is not rolled back, and a lock without an end would be taken for ever.
local function occupy(field, holds, ttl)
  redis.call('HSET', LOCK, field, holds)
  local expiry = redis.pcall('PEXPIRE', LOCK, ttl)
  if expiry ~= 1 then
    redis.call('DEL', LOCK)
    error(expiry)
  end
end

-- A token is the time at which its grant began, so the longest hold needs no record of its own.
local function time_to_live(lease, max_hold, token, now)
  if max_hold == 0 then return lease end
  return math.min(lease, max_hold - math.max(0, math.floor(((now or micros()) - token) / 1000)))
end
