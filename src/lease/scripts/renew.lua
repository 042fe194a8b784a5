local owner, token, lease = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local max_hold, holds = tonumber(ARGV[4] or 0), ARGV[5] or '0'

local field, held_token, holding = holder()
if holding ~= owner or held_token ~= token then return 'absent' end

-- The count is for information: a Redis that is too full to take it must still renew.
if holds ~= '0' then redis.pcall('HSET', LOCK, field, holds) end
local ttl = time_to_live(lease, max_hold, token)
if ttl <= 0 then return 'withheld' end
ttl = ttl == lease and ARGV[3] or digits(ttl)
redis.call('PEXPIRE', LOCK, ttl, 'GT')
return 'granted ' .. ARGV[2] .. ' ' .. ttl
