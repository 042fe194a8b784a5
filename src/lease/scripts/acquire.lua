local owner, details, channel, lease = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local wait, patience, trusted_until = tonumber(ARGV[5] or 0), tonumber(ARGV[6] or 0), tonumber(ARGV[7] or 0)
local announce, publish, term = ARGV[8] == '1', ARGV[9] == '1' and 'SPUBLISH' or 'PUBLISH', ARGV[10] or '0'
local max_hold, priority, once, place = tonumber(ARGV[11] or 0), ARGV[12] or 0, ARGV[13] or '', ARGV[14] or owner

local now = micros()
local since, last, opens = marker(now, wait, trusted_until, term)

if once ~= '' and redis.call('ZSCORE', DONE, once) then
  if dequeue(place) then wake_first(publish, channel) end
  return reply('done', 0, 0, 0, since)
end

local field, token, holding = holder()
local first = first_waiter()

if now >= opens then
  -- The owner's lease is older than a loss of data, so a greater token may have been issued and forgotten.
  local reissue = holding == owner and token < opens
  if holding == owner and not reissue then
    local ttl = time_to_live(lease, max_hold, token, now)
    if ttl > 0 then
      dequeue(place)
      redis.call('PEXPIRE', LOCK, digits(ttl), 'GT')
      return reply('granted', token, ttl, 0, since)
    end
  end

  if reissue or not field and (not first or first == place) then
    token = math.max(last + 1, now)
    local token_digits = digits(token)
    redis.call('HSET', MARKER, 'last', token_digits)
    if COUNTER then
      token = math.max(token, (tonumber(redis.call('GET', COUNTER)) or 0) + 1)
      assert(token < 2 ^ 53, 'the shared token counter is too high')
      token_digits = digits(token)
      redis.call('SET', COUNTER, token_digits)
    end
    local ttl = time_to_live(lease, max_hold, token, now)
    -- The old lease's end may have been promised to the holder.
    local promised = reissue and redis.call('PTTL', LOCK) or 0
    if reissue then redis.call('DEL', LOCK) end
    occupy(field_of(token_digits, owner, details), '1', digits(math.max(ttl, promised)))
    if first then dequeue(place) end
    if announce then redis.pcall(publish, channel, '') end
    return string.format('granted %s %d 0 %d', token_digits, ttl, since)
  end
end

if patience > 0 then
  -- One step of priority outweighs a year and a half of waiting.
  local joined = redis.call('ZADD', QUEUE, 'NX', digits(now - priority * 5e13), place) == 1
  redis.call('ZADD', DEADLINES, digits(now + patience * 1000), place)
  for _, key in ipairs({QUEUE, DEADLINES}) do
    if redis.call('PTTL', key) < patience then redis.call('PEXPIRE', key, digits(patience)) end
  end
  if joined and announce then redis.pcall(publish, channel, '') end
elseif first and dequeue(place) and (announce or not field) then
  wake_first(publish, channel)
end

local ahead = redis.call('ZRANK', QUEUE, place) or redis.call('ZCARD', QUEUE)
if now < opens then return recovering(now, since, opens, field, ahead) end
if field then return reply('held', 0, redis.call('PTTL', LOCK), ahead, since, field) end
local turn_ends = ahead > 0 and tonumber(redis.call('ZSCORE', DEADLINES, first)) or now
return reply('queued', 0, math.ceil((turn_ends - now) / 1000), ahead, since)
