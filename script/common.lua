-- The start of both scripts.
-- KEYS[1]  the node's meta hash; every other key of ours starts with its name.
--
-- tostring and .. round numbers past 14 digits, so tokens are only ever passed
-- straight to redis.call or written with %d.

local META, FORMAT = KEYS[1], '1'
local call, try, tonumber, type = redis.call, redis.pcall, tonumber, type

local clock = try('TIME')
if clock.err then error('+time: ' .. clock.err, 0) end
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- miniredis lacks most sections. Any other failure, such as a denied INFO,
-- must not pass for a server that has no history.
local function info(section)
  local text = try('INFO', section)
  if type(text) == 'string' then return text end
  if not string.find(text.err, 'is not supported', 1, true) then error(text.err, 0) end
  return ''
end

local function field(text, name)
  local _, last = string.find(text, '\n' .. name .. ':', 1, true)
  return last and string.match(text, '^[^\r]*', last + 1) or ''
end

-- The horizon is a time no earlier than the end of any lease granted here. The
-- span is the longest such lease, which bounds it if the clock steps back.
local function raise_horizon(ms, horizon, span)
  if now + ms > (tonumber(horizon) or 0) then call('HSET', META, 'horizon', now + ms) end
  if ms > (tonumber(span) or 0) then call('HSET', META, 'span', ms) end
end

-- Raising a counter is always safe.
local function raise_counter(counter, value)
  if (tonumber(call('HGET', META, counter)) or 0) < tonumber(value) then call('HSET', META, counter, value) end
end

