-- Token 0 means whatever this owner has, a lease or a place in the queue. Token 1 means only its place.
local owner, token, channel, redisson_channel = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local publish, keep, once = ARGV[5] == '1' and 'SPUBLISH' or 'PUBLISH', ARGV[6] or '0', ARGV[7] or ''
local KEPT_IDS, KEPT_FOR = 10000, 400 * 24 * 3600

local field, held_token, holding = holder()
local left_queue = token <= 1 and dequeue(owner)

if holding ~= owner or (token ~= 0 and held_token ~= token) then
  if left_queue then wake_first(publish, channel) end
  local recorded = once ~= '' and redis.call('ZSCORE', DONE, once)
  return recorded and 'freed' or 'absent'
end

if once ~= '' then
  redis.call('ZADD', DONE, digits(micros()), once)
  redis.call('ZREMRANGEBYRANK', DONE, '0', digits(-KEPT_IDS - 1))
  redis.call('EXPIRE', DONE, digits(KEPT_FOR))
end

redis.call('DEL', LOCK)
if keep ~= '0' then
  -- Under no owner, so that neither a late renewal nor the holder's death changes it.
  occupy(field_of(digits(held_token), '-', string.match(field, '^%S+ %S+ %S+ (.*)')), '1', keep)
else
  redis.pcall(publish, redisson_channel, '0')
end
wake_first(publish, channel)
return 'freed'
