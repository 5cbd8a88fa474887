-- Follows the caller's script, which has been wrapped as access(KEYS, ARGV).
--
-- KEYS   the caller's keys, then the hash of marks
-- ARGV   the caller's arguments, then the mark's field, the token, and 1 if it is shared
-- Reply  {'ok', the caller's reply} | {'stale', mark} | {'evicts', policy} | {'noinfo', error}
--
-- A field holds "<exclusive mark> <shared mark>". Marks are stored and returned
-- as the text that they came in, because Lua rounds a large number to print it.

local hash = KEYS[#KEYS]
local field, token, is_shared = ARGV[#ARGV - 2], ARGV[#ARGV - 1], ARGV[#ARGV] == '1'

-- A missing mark means "never used, or retired" only if nothing can evict it.
-- The hash has no TTL, so volatile policies leave it alone.
local function eviction_risk()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then
    if info.err == 'section (memory) is not supported' then
      return nil -- miniredis, which never evicts
    end
    return {'noinfo', info.err}
  end
  local policy = string.match(info, '\nmaxmemory_policy:(%S+)')
  if not policy then
    return {'noinfo', 'INFO memory has no maxmemory_policy'}
  end
  if string.find(policy, '^allkeys') and string.match(info, '\nmaxmemory:(%d+)') ~= '0' then
    return {'evicts', policy}
  end
end

local exclusive, shared
local stored = redis.call('HGET', hash, field)
if stored then
  exclusive, shared = string.match(stored, '^(%d+) (%d+)$')
else
  local refusal = eviction_risk()
  if refusal then
    return refusal
  end
  exclusive, shared = redis.call('HGET', hash, 'floor') or '0', '0'
end

local function higher(a, b)
  return tonumber(a) >= tonumber(b) and a or b
end

local conflicting = is_shared and exclusive or higher(exclusive, shared)
if tonumber(token) < tonumber(conflicting) then
  return {'stale', conflicting}
end
if is_shared then
  shared = higher(shared, token)
else
  exclusive = token
end

-- Before the access, since a script that fails keeps its earlier writes. And
-- even if unchanged, so that a replica, whose marks may lag, refuses.
redis.call('HSET', hash, field, exclusive .. ' ' .. shared)

local keys, args = {}, {}
for i = 1, #KEYS - 1 do
  keys[i] = KEYS[i]
end
for i = 1, #ARGV - 3 do
  args[i] = ARGV[i]
end
return {'ok', access(keys, args) or false}
