local owner, token, lease, max_hold, holds = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]

local field, held_token, holding = holder()
if holding ~= owner or held_token ~= token then return {'absent', 0, 0, '', 0, 0} end

-- The count is for information: a Redis that is too full to take it must still renew.
if holds ~= '0' then redis.pcall('HSET', LOCK, field, holds) end
local ttl = time_to_live(lease, max_hold, token)
if ttl <= 0 then return {'withheld', 0, 0, '', 0, 0} end
redis.call('PEXPIRE', LOCK, digits(ttl), 'GT')
return {'granted', token, ttl, '', 0, 0}
