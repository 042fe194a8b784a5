-- The token to issue where other clients count too.
local function counted(token)
  token = math.max(token, (tonumber(call('GET', COUNTER)) or 0) + 1)
  assert(token < 2 ^ 53, 'the shared token counter is too high')
  call('SET', COUNTER, digits(token))
  return token
end

local function enqueue(place, tagged)
  local now, patience = micros(), terms.patience
  -- One step of priority outweighs a year and a half of waiting.
  local joined = call('ZADD', QUEUE, 'NX', digits(now - (terms.priority or 0) * 5e13), place) == 1
  call('ZADD', DEADLINES, digits(now + patience * 1000), place)
  if call('PTTL', DEADLINES) < patience then
    call('PEXPIRE', QUEUE, digits(patience))
    call('PEXPIRE', DEADLINES, digits(patience))
  end
  if joined and terms.announce then announce(tagged) end
end

function verbs.acquire(owner, details, tagged, place, once)
  place = place or owner
  local opens, now = opening(), micros()

  if once and call('ZSCORE', DONE, once) then
    if dequeue(place) then
      wake_first(tagged)
      announce(tagged)
    end
    return reply('done', 0, 0, 0, since)
  end

  local field, token, holding, head
  if call('EXISTS', LOCK, QUEUE) > 0 then
    field, token, holding = holder()
    head = first_waiter()
  end

  if now >= opens then
    -- The owner's lease is older than a loss of data, so a greater token may have been issued and forgotten.
    local reissue = holding == owner and token < opens
    if holding == owner and not reissue then
      local ttl, ttl_digits = time_to_live(token)
      if ttl > 0 then
        dequeue(place)
        call('PEXPIRE', LOCK, ttl_digits, 'GT')
        return reply('granted', token, ttl, 0, since)
      end
    end

    if reissue or not field and (not head or head == place) then
      local next_token = math.max(last_token + 1, now)
      token = COUNTER and counted(next_token) or next_token
      local token_digits, ttl, ttl_digits = digits(token), time_to_live(token)
      local lasts = ttl_digits
      if reissue then
        -- The old lease's end may have been promised to the holder.
        lasts = digits(math.max(ttl, call('PTTL', LOCK)))
        call('DEL', LOCK)
      end
      occupy(field_of(token_digits, owner, details), '1', lasts)
      last_token = next_token
      if head then dequeue(place) end
      if terms.announce then announce(tagged) end
      return format('granted %s %s 0 %d', token_digits, ttl_digits, since)
    end
  end

  if terms.patience then
    enqueue(place, tagged)
  elseif head and dequeue(place) and (terms.announce or not field) then
    wake_first(tagged)
    announce(tagged)
  end

  local ahead = call('ZRANK', QUEUE, place) or call('ZCARD', QUEUE)
  if now < opens then return recovering(opens, field, ahead) end
  if field then return reply('held', 0, call('PTTL', LOCK), ahead, since, field) end
  local turn_ends = ahead > 0 and tonumber(call('ZSCORE', DEADLINES, head)) or now
  return reply('queued', 0, math.ceil((turn_ends - now) / 1000), ahead, since)
end
