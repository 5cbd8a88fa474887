-- Runs a batch of lock steps in order. Follows common.
--
-- ARGV   a batch number, then each step's letter and arguments:
--   t ttl mode info                 the terms of the steps that follow; no result
--   a key owner counter             acquire -> the vote
--   w key owner counter ticket      acquire, or else wait in the queue
--   c key owner counter token       confirm
--   u counter token                 raise the counter
--   n key owner token depth from    renew -> the stamp; from is empty, + to plant,
--                                   or "owner gen@stamp..." to take over from
--   r key owner                     release
--   x key owner ticket              release and leave the queue
--   y key owner ticket              yield: undo an attempt and keep waiting
--   l key ticket                    leave the queue
--   i key                           inspect -> {'lock', waiters, holder...}
-- Reply  {batch number, state, gen, result...}; state is serving, cooling or out.
--   A result is a positive integer for success, 0 where the owner is missing, or {refusal, detail}.
--
-- The client counts a result only from a serving node whose gen it knew before
-- it sent the request.

local meta = call('HMGET', META, 'format', 'repl', 'gen', 'admitted', 'retired', 'cool', 'horizon', 'span', 'floor', 'queued')
local replication = info('replication')
-- Every restart, promotion and resync gives a server a new replication id.
if meta[1] ~= FORMAT or not meta[4] or meta[5] or string.find(replication, 'role:slave', 1, true)
    or not (meta[2] == replication or string.find(replication, 'master_replid:' .. meta[2] .. '\r', 1, true)) then
  return {ARGV[1], 'out', ''}
end

local cooling, floor = now < tonumber(meta[6]), tonumber(meta[9])
-- Whether any lock on this node may have a waiter.
local queued = now < (tonumber(meta[10]) or 0)

local stamp = format('%d', micros)
if tonumber(stamp) ~= micros then error('this server cannot count to 2^53; use a 64-bit build', 0) end

-- A lock is a hash of owner -> "depth vote stamp expiry mode info". The stamp is
-- when the entry was made, in microseconds. The mode is x (exclusive), s (shared)
-- or slot/size (one slot of a semaphore).
local function entry_tail(made, expiry, mode, about)
  -- %s would cut the info at a NUL.
  return string.format(' %s %d %s ', made, expiry, mode) .. about
end

-- Returns the error, if there is one.
local function store_holder(key, owner, entry, ms, mode)
  local done = redis.pcall('HSET', key, owner, entry)
  if done ~= 0 and done ~= 1 then return done end
  if mode ~= 'x' and redis.call('PTTL', key) >= ms + 0 then return end
  done = redis.pcall('PEXPIRE', key, ms)
  if done == 0 or done == 1 then return end
  -- Scripts do not roll back, and a lock must never stay without a TTL.
  redis.call('HDEL', key, owner)
  return done
end

-- Everything that a free lock with no waiters does not need. The parameters
-- stand in for captured locals.
local function load_steps(META, call, try, tonumber, type, format, now, stamp, gen, cooling,
                          entry_tail, store_holder, raise_counter)
-- include: holders, queue, steps
end

local reply = {ARGV[1], cooling and 'cooling' or 'serving', meta[3]}
local args, at, count, longest = ARGV, 2, 3, 0
local steps, ttl, ttl_text, mode, about, tail

while args[at] do
  local letter, key, owner = args[at], args[at + 1], args[at + 2]
  if letter == 't' then
    ttl, ttl_text, mode, about, at = tonumber(key), key, owner, args[at + 3], at + 4
    tail = entry_tail(stamp, now + ttl, mode, about)
  else
    -- One step's failure, say for lack of memory, must not cost its neighbours.
    local ok, result, step = true, nil, letter
    if letter == 'a' then
      local found = queued and try('EXISTS', key, META .. ':queue:' .. key) or try('EXISTS', key)
      if found == 0 and not cooling then step = nil end
    elseif letter == 'r' and not (queued and try('EXISTS', META .. ':queue:' .. key) ~= 0) then
      step, result = nil, try('HDEL', key, owner)
      if result ~= 1 and result ~= 0 and string.find(result.err, 'WRONGTYPE', 1, true) then result = 0 end
    elseif letter == 'u' then
      step, ok, result = nil, pcall(raise_counter, key, owner)
    end

    if step then
      steps = steps or load_steps(META, call, try, tonumber, type, format, now, stamp, meta[3], cooling,
        entry_tail, store_holder, raise_counter)
      step, queued = steps[letter], true
      ok, result = pcall(step.run, {ttl = ttl, mode = mode, about = about}, unpack(args, at + 1, at + step.arity))
    end

    if result == nil then
      -- An acquire that nothing stands in the way of.
      result = try('HINCRBY', META, args[at + 3], '1')
      if type(result) == 'number' then
        if result <= floor then
          result = floor + 1
          call('HSET', META, args[at + 3], result)
        end
        result = store_holder(key, owner, format('1 %d', result) .. tail, ttl_text, mode) or result
      end
    end

    if type(result) ~= 'number' then
      if not ok or result.err then result = {'failed', result.err or result} end
    elseif ttl and ttl > longest and result > 0 and (letter == 'a' or letter == 'w' or letter == 'n') then
      longest = ttl
    end
    at, count = at + 1 + (step and step.arity or letter == 'a' and 3 or 2), count + 1
    reply[count] = result
  end
end
if longest > 0 then raise_horizon(now, longest, meta[7], meta[8]) end
return reply
