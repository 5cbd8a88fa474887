-- Raises the floor, then deletes the marks at or below it in one page of the hash.
--
-- KEYS   the hash of marks
-- ARGV   floor, HSCAN cursor, page size
-- Reply  the next cursor, '0' at the end

local hash, floor = KEYS[1], tonumber(ARGV[1])
local page = redis.call('HSCAN', hash, ARGV[2], 'COUNT', ARGV[3])

if tonumber(redis.call('HGET', hash, 'floor') or '0') < floor then
  redis.call('HSET', hash, 'floor', ARGV[1])
end
for i = 1, #page[2], 2 do
  local exclusive, shared = string.match(page[2][i + 1], '^(%d+) (%d+)$')
  if exclusive and tonumber(exclusive) <= floor and tonumber(shared) <= floor then
    redis.call('HDEL', hash, page[2][i])
  end
end
return page[1]
