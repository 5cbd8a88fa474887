-- A lock is a hash of owner -> "depth vote stamp expiry mode info". The stamp is
-- when the entry was made, in microseconds. The mode is x (exclusive), s (shared)
-- or slot/size (one slot of a semaphore).

local STAMP = string.format('%.0f', micros)

local function parse_holder(entry)
  if type(entry) ~= 'string' then return end
  local depth, vote, stamp, expiry, mode, about = string.match(entry, '^(%d+) (%d+) (%d+) (%d+) (%S+) (.*)$')
  if depth then
    return {depth = depth, vote = tonumber(vote), stamp = stamp, left = expiry - now, mode = mode, about = about}
  end
end

local function live_holder(key, owner)
  local holder = parse_holder(try('HGET', key, owner))
  if holder and holder.left > 0 then return holder end
end

local function store_holder(key, owner, depth, vote, stamp, ms, mode, about)
  call('HSET', key, owner, string.format('%s %.0f %s %s %s %s', depth, vote, stamp, now + ms, mode, about))
  if mode == 'x' or call('PTTL', key) < tonumber(ms) then
    local expiry = try('PEXPIRE', key, ms)
    if type(expiry) == 'table' then
      -- Scripts do not roll back, and a lock must never stay without a TTL.
      call('HDEL', key, owner)
      error(expiry.err, 0)
    end
  end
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
local function conflict(key, mode)
  local slot, size = string.match(mode, '^(%d+)/(%d+)$')
  if not slot then
    -- Live holders are all of one kind, so one speaks for any number of readers.
    local sample = parse_holder(try('HRANDFIELD', key, 1, 'WITHVALUES')[2])
    if sample and sample.left > 0 then
      if mode == 's' and sample.mode == 's' then return end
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
    elseif mode ~= 's' or holder.mode ~= 's' then
      return {'busy', holder.left}
    end
  end
  if not (slot and taken[tonumber(slot)]) then return end
  for step = 1, size - 1 do
    if not taken[(slot + step) % size] then return {'slot', (slot + step) % size} end
  end
  return {'busy', soonest}
end

