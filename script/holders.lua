-- Reads the holders that store_holder wrote. See lock.lua.

local function parse_holder(entry)
  if type(entry) ~= 'string' then return end
  local depth, vote, made, expiry, held_as, label = string.match(entry, '^(%d+) (%d+) (%d+) (%d+) (%S+) (.*)$')
  if depth then
    return {depth = depth, vote = tonumber(vote), stamp = made, left = expiry - now, mode = held_as, about = label}
  end
end

local function live_holder(key, owner)
  local holder = parse_holder(try('HGET', key, owner))
  if holder and holder.left > 0 then return holder end
end

-- Calls visit(ms left, mode, owner, entry) for each live holder and drops the
-- others. If the key is no lock of ours it returns a refusal and touches nothing.
local function each_holder(key, visit)
  local left = call('PTTL', key)
  if left == -1 then return {'data'} end
  local flat, expired, match = try('HGETALL', key), {}, string.match
  if flat.err then return {'foreign', left} end
  for i = 1, #flat, 2 do
    -- Less than parse_holder, since a semaphore may have a thousand.
    local expiry, held_as = match(flat[i + 1], '^%d+ %d+ %d+ (%d+) (%S+) ')
    if not expiry then return {'foreign', left} end
    local ms = expiry - now
    if ms > 0 then visit(ms, held_as, flat[i], flat[i + 1]) else expired[#expired + 1] = flat[i] end
  end
  for _, owner in ipairs(expired) do call('HDEL', key, owner) end
end

-- Returns why the key cannot be held in this mode now, or nil if it can.
local function conflict(key, wanted)
  local slot, size = string.match(wanted, '^(%d+)/(%d+)$')
  if not slot then
    -- Live holders are all of one kind, so one speaks for any number of readers.
    local drawn = try('HRANDFIELD', key, '1', 'WITHVALUES')
    if not (drawn[1] or drawn.err) then return end
    local sample = parse_holder(drawn[2])
    if sample and sample.left > 0 then
      if wanted == 's' and sample.mode == 's' then return end
      return {'busy', sample.left}
    end
  end
  local taken, holders, soonest, kind = {}, 0, math.huge, nil
  local refusal = each_holder(key, function(left, held_as)
    taken[held_as], holders, kind = true, holders + 1, held_as
    if left < soonest then soonest = left end
  end)
  if refusal or not kind then return refusal end
  local held_size = string.match(kind, '/(%d+)$')
  if slot and held_size then
    if held_size ~= size then return {'size', tonumber(held_size)} end
    if not taken[wanted] then return end
    for step = 1, holders < tonumber(size) and holders or 0 do
      local other = (slot + step) % size
      if not taken[format('%d/%s', other, size)] then return {'slot', other} end
    end
  elseif wanted == 's' and kind == 's' then
    return
  end
  return {'busy', soonest}
end

