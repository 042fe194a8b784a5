-- In ARGV each call has its terms as JSON, and then its own arguments. The terms name the verb, and count the call's
-- keys and arguments. Most calls of a batch have the same terms.
local replies, decoded, key, argument = {}, {}, 1, 1
local keys, arguments = KEYS, ARGV
local marker_key

while arguments[argument] do
  local text = arguments[argument]
  terms = decoded[text]
  if not terms then
    terms = cjson.decode(text)
    decoded[text] = terms
  end
  LOCK, QUEUE, DEADLINES, MARKER, DONE, COUNTER = unpack(keys, key, key + terms.keys - 1)
  marker_key = marker_key or MARKER

  -- One call's failure is its own.
  local succeeded, answer = pcall(verbs[terms.verb], unpack(arguments, argument + 1, argument + terms.arguments))
  if not succeeded then
    local message = type(answer) == 'table' and answer.err or answer
    answer = {err = string.find(message, '^%u+ ') and message or 'ERR ' .. message}
  end
  replies[#replies + 1] = answer
  -- Waiters that come in one batch keep their order.
  clock = clock and clock + 1
  key, argument = key + terms.keys, argument + terms.arguments + 1
end

if last_token ~= stored_token then call('HSET', marker_key, 'last', digits(last_token)) end
return replies
