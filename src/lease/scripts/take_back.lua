-- Puts back a lease that Redis forgot. The caller vouches that its grant has not ended.
function verbs.take_back(owner, token_digits, details)
  local token, opens = tonumber(token_digits), opening()
  local field, held_token, holding = holder()
  local ttl, ttl_digits = time_to_live(token)

  if holding == owner and held_token == token and ttl > 0 then
    call('PEXPIRE', LOCK, ttl_digits, 'GT')
    return reply('granted', token, ttl, 0, since)
  end

  -- A stale replica may show an earlier holder: the greater token proves that its grant was over.
  local in_the_way = field and not (held_token and held_token < token)
  local forgotten = micros() < opens and token < opens
  if in_the_way or not forgotten or ttl <= 0 then return reply('absent', 0, 0, 0, since) end

  call('DEL', LOCK)
  occupy(field_of(token_digits, owner, details), digits(terms.holds or 1), ttl_digits)
  last_token = math.max(last_token, token)
  if COUNTER and token > (tonumber(call('GET', COUNTER)) or 0) then call('SET', COUNTER, token_digits) end
  return reply('granted', token, ttl, 0, since)
end
