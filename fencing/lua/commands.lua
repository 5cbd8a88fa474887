-- Runs commands in order, and stops at the first that fails.
--
-- ARGV   for each command: how many words it has, then the words
-- Reply  {replies} | {replies so far, error}

local replies, at = {}, 1
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  local reply = redis.pcall(unpack(ARGV, at + 1, last))
  if type(reply) == 'table' and reply.err then
    return {replies, reply.err}
  end
  replies[#replies + 1] = reply or false
  at = last + 1
end
return {replies}
