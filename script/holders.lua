-- Reads the holders that store_holder wrote. See lock.lua.

local function parse_holder(entry)
  if type(entry) ~= 'string' then return end
  local depth, vote, stamp, expiry, held_as, label = string.match(entry, '^(%d+) (%d+) (%d+) (%d+) (%S+) (.*)$')
  if depth then
    return {depth = depth, vote = tonumber(vote), stamp = stamp, left = expiry - now, mode = held_as, about = label}
  end
end

local function live_holder(key, owner)
  local holder = parse_holder(try('HGET', key, owner))
  if holder and holder.left > 0 then return holder end
end

-- Returns the live holders by owner and drops the others, or returns nil and a
-- refusal, touching nothing, if the key is not a lock of ours.
local function all_holders(key)
  local left = call('PTTL', key)
  if left == -1 then return nil, {'data'} end
  local flat, holders = try('HGETALL', key), {}
  if flat.err then return nil, {'foreign', left} end
  for i = 1, #flat, 2 do
    holders[flat[i]] = parse_holder(flat[i + 1])
    if not holders[flat[i]] then return nil, {'foreign', left} end
  end
  for i = 1, #flat, 2 do
    if holders[flat[i]].left <= 0 then
      call('HDEL', key, flat[i])
      holders[flat[i]] = nil
    end
  end
  return holders
end

-- Returns why the key cannot be held in this mode now, or nil if it can.
local function conflict(key, wanted)
  local slot, size = string.match(wanted, '^(%d+)/(%d+)$')
  if not slot then
    -- Live holders are all of one kind, so one speaks for any number of readers.
    local sample = parse_holder(try('HRANDFIELD', key, '1', 'WITHVALUES')[2])
    if sample and sample.left > 0 then
      if wanted == 's' and sample.mode == 's' then return end
      return {'busy', sample.left}
    end
  end
  local holders, refusal = all_holders(key)
  if not holders then return refusal end
  local taken, soonest = {}, math.huge
  for _, holder in pairs(holders) do
    local held_slot, held_size = string.match(holder.mode, '^(%d+)/(%d+)$')
    if slot and held_slot then
      if held_size ~= size then return {'size', tonumber(held_size)} end
      taken[tonumber(held_slot)], soonest = true, math.min(soonest, holder.left)
    elseif wanted ~= 's' or holder.mode ~= 's' then
      return {'busy', holder.left}
    end
  end
  if not (slot and taken[tonumber(slot)]) then return end
  for step = 1, size - 1 do
    if not taken[(slot + step) % size] then return {'slot', (slot + step) % size} end
  end
  return {'busy', soonest}
end

