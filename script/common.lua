-- The start of both scripts.
-- KEYS[1]  the node's meta hash; every other key of ours starts with its name.
--
-- tostring and .. round numbers past 14 digits, so tokens are only ever passed
-- straight to redis.call or written with %d.
--
-- Lua builds each function anew in every call, and pays for each local that it
-- captures. So the functions that every batch needs capture none.

local META, FORMAT = KEYS[1], '1'
local call, try, tonumber, type, format = redis.call, redis.pcall, tonumber, type, string.format

local clock = try('TIME')
if clock.err then error('+time: ' .. clock.err, 0) end
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- miniredis lacks most sections. Any other failure, such as a denied INFO,
-- must not pass for a server that has no history.
local function info(section)
  local text = redis.pcall('INFO', section)
  if not text.err then return text end
  if not string.find(text.err, 'is not supported', 1, true) then error(text.err, 0) end
  return ''
end

-- The horizon is a time no earlier than the end of any lease granted here. The
-- span is the longest such lease, which bounds it if the clock steps back.
local function raise_horizon(from, ms, horizon, span)
  if from + ms > (horizon or 0) + 0 then redis.call('HSET', KEYS[1], 'horizon', string.format('%d', from + ms)) end
  if ms > (span or 0) + 0 then redis.call('HSET', KEYS[1], 'span', ms) end
end

-- Raising a counter is always safe.
local function raise_counter(counter, value)
  if (redis.call('HGET', KEYS[1], counter) or 0) + 0 < value + 0 then redis.call('HSET', KEYS[1], counter, value) end
  return 0
end

