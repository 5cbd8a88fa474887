-- Runs a batch of lock steps in order. It follows common, and is followed by
-- holders, queue and steps.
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
if meta[1] ~= FORMAT or meta[2] ~= field(replication, 'master_replid') or not meta[4] or meta[5]
    or string.find(replication, 'role:slave', 1, true) then
  return {ARGV[1], 'out', ''}
end

local cooling, floor = now < tonumber(meta[6]), tonumber(meta[9])
-- Whether any lock on this node may have a waiter.
local queued = now < (tonumber(meta[10]) or 0)
local ttl, ttl_text, mode, about
local longest = 0
local MISSING = 0

local format = string.format
local STAMP = format('%d', micros)
if tonumber(STAMP) ~= micros then error('this server cannot count to 2^53; use a 64-bit build', 0) end

-- A lock is a hash of owner -> "depth vote stamp expiry mode info". The stamp is
-- when the entry was made, in microseconds. The mode is x (exclusive), s (shared)
-- or slot/size (one slot of a semaphore).
local function store_holder(key, owner, depth, vote, stamp, ms, held_as, label)
  -- %s would cut the label at a NUL.
  call('HSET', key, owner, format('%s %d %s %d %s ', depth, vote, stamp, now + ms, held_as) .. label)
  if ms > longest then longest = ms end
  if held_as == 'x' or call('PTTL', key) < ms then
    local expiry = try('PEXPIRE', key, ms == ttl and ttl_text or format('%d', ms))
    if expiry ~= 1 then
      -- Scripts do not roll back, and a lock must never stay without a TTL.
      call('HDEL', key, owner)
      error(type(expiry) == 'table' and expiry.err or 'the key is gone', 0)
    end
  end
end

local contest, wake -- defined after this file

local function acquire(key, owner, counter, ticket)
  if cooling then return {'cooling'} end
  if queued or call('EXISTS', key) > 0 then
    if not contest then return end
    local result = contest(key, owner, ticket)
    if result then return result end
  end
  local vote = call('HINCRBY', META, counter, '1')
  if vote <= floor then
    vote = floor + 1
    call('HSET', META, counter, vote)
  end
  store_holder(key, owner, '1', vote, STAMP, ttl, mode, about)
  return vote
end

local function release(key, owner)
  local removed = try('HDEL', key, owner)
  if queued then wake(key) end
  return removed == 1 and 1 or MISSING
end

local reply = {ARGV[1], cooling and 'cooling' or 'serving', meta[3]}
local args, steps, at, after, count = ARGV, nil, 2, 2, 3

-- Stops early at a step that needs a function not yet defined.
local function run_steps()
  while true do
    local letter, result = args[at], nil
    if letter == 'a' then
      after = at + 4
      result = acquire(args[at + 1], args[at + 2], args[at + 3])
    elseif letter == 'r' then
      after = at + 3
      result = release(args[at + 1], args[at + 2])
    elseif letter == 'u' then
      after, result = at + 3, MISSING
      raise_counter(args[at + 1], args[at + 2])
    elseif letter == 't' then
      ttl, ttl_text, mode, about = tonumber(args[at + 1]), args[at + 1], args[at + 2], args[at + 3]
      at = at + 4
    elseif letter and steps then
      after = at + 1 + steps[letter].arity
      result = steps[letter].run(unpack(args, at + 1, after - 1))
    end
    if result then
      at, count = after, count + 1
      reply[count] = result
    elseif letter ~= 't' then
      return
    end
  end
end

-- Reports whether the batch is done.
local function run_batch()
  while true do
    local ok, failure = pcall(run_steps)
    if ok then break end
    -- One step's failure, say for lack of memory, must not cost its neighbours.
    at, count = after, count + 1
    reply[count] = {'failed', type(failure) == 'table' and failure.err or failure}
  end
  if args[at] then return false end
  if longest > 0 then raise_horizon(longest, meta[7], meta[8]) end
  return true
end

-- Lua builds every function anew in each call, so an uncontended batch ends here.
if not queued and run_batch() then return reply end

