local KEPT_IDS, KEPT_FOR = 10000, 400 * 24 * 3600

-- Token 0 means whatever this owner has, a lease or a place in the queue. Token 1 means only its place.
function verbs.release(owner, token, tagged, once)
  local left_queue = (token == '0' or token == '1') and dequeue(owner)
  if token == '0' then token = digits(select(2, holder()) or 0) end
  local stem = field_of(token, owner, '')
  local field = field_from(stem)

  if not field then
    if left_queue then
      wake_first(tagged)
      announce(tagged)
    end
    return once and call('ZSCORE', DONE, once) and 'freed' or 'absent'
  end

  if once then
    call('ZADD', DONE, digits(micros()), once)
    call('ZREMRANGEBYRANK', DONE, '0', digits(-KEPT_IDS - 1))
    call('EXPIRE', DONE, digits(KEPT_FOR))
  end

  call('DEL', LOCK)
  if terms.keep then
    -- Under no owner, so that neither a late renewal nor the holder's death changes it.
    occupy(field_of(token, '-', string.sub(field, #stem + 1)), '1', digits(terms.keep))
    announce(tagged)
  else
    -- Observers listen here too.
    publish('redisson_lock__channel:' .. tagged, '0')
  end
  wake_first(tagged)
  return 'freed'
end
