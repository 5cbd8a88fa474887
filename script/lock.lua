-- Runs a batch of lock steps in order. Follows common, holders and queue.
--
-- ARGV   a batch number, then each step's letter and arguments:
--   a key owner counter ttl mode info ticket    acquire -> the vote
--   c key owner counter token                   confirm
--   u counter token                             raise the counter
--   n key owner token ttl mode info depth from  renew -> the stamp; from is empty, + to plant,
--                                               or "owner gen@stamp..." to take over from
--   r key owner                                 release
--   y key owner ticket                          yield: undo an attempt and keep waiting
--   l key ticket                                leave the queue
--   i key                                       inspect -> {'lock', waiters, holder...}
-- Reply  {batch number, state, gen, result...}; state is serving, cooling or out.
--   A result is a positive integer for success, 0 where the owner is missing, or {refusal, detail}.
--
-- The client counts a result only from a serving node whose gen it knew before
-- it sent the request.

local meta = call('HMGET', META, 'format', 'repl', 'gen', 'admitted', 'retired', 'cool', 'horizon', 'span', 'floor')
local replication = info('replication')
-- Every restart, promotion and resync gives a server a new replication id.
if meta[1] ~= FORMAT or meta[2] ~= field(replication, 'master_replid') or not meta[4] or meta[5]
    or field(replication, 'role') == 'slave' then
  return {ARGV[1], 'out', ''}
end

local cooling, floor = now < tonumber(meta[6]), tonumber(meta[9])
local longest = 0
local MISSING, COOLING = 0, {'cooling'}

local function acquire(key, owner, counter, ttl, mode, about, ticket)
  if cooling then return COOLING end
  if call('EXISTS', key, QUEUE .. key) > 0 then
    local resent = live_holder(key, owner)
    if resent then return resent.vote end
    local refusal = conflict(key, mode)
    if not refusal or refusal[1] == 'busy' or refusal[1] == 'slot' then
      refusal = earlier_waiter(key, mode, ticket) or refusal
    end
    if refusal then
      if ticket ~= '' then enqueue(key, ticket) end
      return refusal
    end
  end
  local vote = call('HINCRBY', META, counter, '1')
  if vote <= floor then
    vote = floor + 1
    call('HSET', META, counter, vote)
  end
  longest = math.max(longest, tonumber(ttl))
  store_holder(key, owner, '1', vote, STAMP, ttl, mode, about)
  return vote
end

local function confirm(key, owner, counter, token)
  if cooling then return COOLING end
  raise_counter(counter, token)
  local holder = live_holder(key, owner)
  -- A larger vote was cast after someone else's, who may have this very token.
  if not holder or holder.vote > tonumber(token) then return MISSING end
  store_holder(key, owner, holder.depth, tonumber(token), holder.stamp, holder.left, holder.mode, holder.about)
  return 1
end

local function raise(counter, token)
  raise_counter(counter, token)
  return MISSING
end

-- A cooling node renews and plants too, uncounted, so that it already has the
-- lease when it serves again and the next node restarts.
local function renew(key, owner, token, ttl, mode, about, depth, from)
  local holder = live_holder(key, owner)
  if not holder and from == '+' then
    if not conflict(key, mode) then holder = {left = 0, stamp = STAMP} end
  elseif not holder and from ~= '' then
    -- A late message can bring an expired owner back, but not with its stamp. A
    -- snapshot can bring the stamp back, but not with the random part of the gen.
    local exporter, life = string.match(from, '^%S+'), string.match(meta[3], '^%x+')
    holder = live_holder(key, exporter)
    if not (holder and string.find(from, ' ' .. life .. ':%d+@' .. holder.stamp)) then return MISSING end
    call('HDEL', key, exporter)
  end
  if not holder then return MISSING end
  longest = math.max(longest, tonumber(ttl))
  store_holder(key, owner, depth, tonumber(token), holder.stamp, math.max(holder.left, tonumber(ttl)), mode, about)
  return tonumber(holder.stamp)
end

local function release(key, owner)
  local removed = try('HDEL', key, owner)
  if call('EXISTS', QUEUE .. key) > 0 then wake(key) end
  return removed == 1 and 1 or MISSING
end

-- Wakes only an earlier waiter whom this attempt was blocking, or waiters could
-- wake each other for ever.
local function yield(key, owner, ticket)
  local removed = try('HDEL', key, owner)
  enqueue(key, ticket)
  if removed == 1 and earlier_waiter(key, string.match(ticket, '[^:]*$'), ticket) then wake(key, ticket) end
  return 1
end

local function leave(key, ticket)
  dequeue(key, ticket)
  wake(key)
  return 1
end

local function inspect(key)
  local holders, refusal = all_holders(key)
  if not holders then return refusal end
  local lock = {'lock', 0}
  for _ in waiters(key, '+') do lock[2] = lock[2] + 1 end
  for owner, h in pairs(holders) do
    lock[#lock + 1] = {owner, h.vote, h.left, tonumber(h.depth), h.mode, h.about}
  end
  return lock
end

local steps = {a = acquire, c = confirm, u = raise, n = renew, r = release, y = yield, l = leave, i = inspect}
local arity = {a = 7, c = 4, u = 2, n = 8, r = 2, y = 3, l = 2, i = 1}
local reply = {ARGV[1], cooling and 'cooling' or 'serving', meta[3]}
local args, at, count = ARGV, 2, 3
while args[at] do
  local last = at + arity[args[at]]
  -- One step's failure, say for lack of memory, must not cost its neighbours.
  local ok, result = pcall(steps[args[at]], unpack(args, at + 1, last))
  if not ok then result = {'failed', type(result) == 'table' and result.err or result} end
  at, count = last + 1, count + 1
  reply[count] = result
end
if longest > 0 then raise_horizon(longest, meta[7], meta[8]) end
return reply
