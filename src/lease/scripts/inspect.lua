local wait, trusted_until, term = tonumber(ARGV[1] or 0), tonumber(ARGV[2] or 0), ARGV[3] or '0'

local now = micros()
local since, _, opens = marker(now, wait, trusted_until, term)
local field = holder()
local waiters = redis.call('ZCOUNT', DEADLINES, digits(now), '+inf')

if now < opens then return recovering(now, since, opens, field, waiters) end
if field then return reply('held', 0, redis.call('PTTL', LOCK), waiters, since, field) end
return reply('absent', 0, 0, waiters, since)
