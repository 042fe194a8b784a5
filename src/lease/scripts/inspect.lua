function verbs.inspect()
  local opens, field = opening(), holder()
  local waiters = call('ZCOUNT', DEADLINES, digits(micros()), '+inf')

  if micros() < opens then return recovering(opens, field, waiters) end
  if field then return reply('held', 0, call('PTTL', LOCK), waiters, since, field) end
  return reply('absent', 0, 0, waiters, since)
end
