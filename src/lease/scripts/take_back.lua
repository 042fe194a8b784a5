-- Puts back a lease that Redis forgot. The caller vouches that its grant has not ended.
local owner, token, lease = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local max_hold, holds = tonumber(ARGV[4] or 0), ARGV[5] or '0'
local details, wait, trusted_until, term = ARGV[6] or '', tonumber(ARGV[7] or 0), tonumber(ARGV[8] or 0), ARGV[9] or '0'

local now = micros()
local since, last, opens = marker(now, wait, trusted_until, term)
local field, held_token, holding = holder()
local ttl = time_to_live(lease, max_hold, token, now)

if holding == owner and held_token == token and ttl > 0 then
  redis.call('PEXPIRE', LOCK, digits(ttl), 'GT')
  return reply('granted', token, ttl, 0, since)
end

-- A stale replica may show an earlier holder: the greater token proves that its grant was over.
local in_the_way = field and not (held_token and held_token < token)
local forgotten = now < opens and token < opens
if in_the_way or not forgotten or ttl <= 0 then return reply('absent', 0, 0, 0, since) end

redis.call('DEL', LOCK)
occupy(field_of(ARGV[2], owner, details), holds == '0' and '1' or holds, digits(ttl))
if token > last then redis.call('HSET', MARKER, 'last', digits(token)) end
if COUNTER and token > (tonumber(redis.call('GET', COUNTER)) or 0) then redis.call('SET', COUNTER, digits(token)) end
return reply('granted', token, ttl, 0, since)
