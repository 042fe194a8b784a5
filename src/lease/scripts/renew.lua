function verbs.renew(owner, token)
  local field = field_from(field_of(token, owner, ''))
  if not field then return 'absent' end

  -- The count is for information: a Redis that is too full to take it must still renew.
  if terms.holds then try('HSET', LOCK, field, digits(terms.holds)) end
  local ttl, ttl_digits = time_to_live(token)
  if ttl <= 0 then return 'withheld' end
  call('PEXPIRE', LOCK, ttl_digits, 'GT')
  return 'granted ' .. token .. ' ' .. ttl_digits
end
