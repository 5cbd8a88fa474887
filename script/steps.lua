-- The lock script's other steps, and the rest of its batch. See lock.lua.

-- Returns the result of an acquire that may not simply take the lock, or nil.
function contest(key, owner, ticket)
  if call('EXISTS', key, QUEUE .. key) == 0 then return end
  local resent = live_holder(key, owner)
  if resent then return resent.vote end
  local refusal = conflict(key, mode)
  if not refusal or refusal[1] == 'busy' or refusal[1] == 'slot' then
    refusal = earlier_waiter(key, mode, ticket) or refusal
  end
  if refusal and ticket then enqueue(key, ticket) end
  return refusal
end

local function confirm(key, owner, counter, token)
  if cooling then return {'cooling'} end
  raise_counter(counter, token)
  local holder = live_holder(key, owner)
  -- A larger vote was cast after someone else's, who may have this very token.
  if not holder or holder.vote > tonumber(token) then return MISSING end
  store_holder(key, owner, holder.depth, tonumber(token), holder.stamp, holder.left, holder.mode, holder.about)
  return 1
end

-- A cooling node renews and plants too, uncounted, so that it already has the
-- lease when it serves again and the next node restarts.
local function renew(key, owner, token, depth, from)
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
  store_holder(key, owner, depth, tonumber(token), holder.stamp, math.max(holder.left, ttl), mode, about)
  return tonumber(holder.stamp)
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
  local lock = {'lock', 0}
  local refusal = each_holder(key, function(_, _, owner, entry)
    local h = parse_holder(entry)
    lock[#lock + 1] = {owner, h.vote, h.left, tonumber(h.depth), h.mode, h.about}
  end)
  local expiries = call('HGETALL', META .. ':alive:' .. key)
  for i = 2, #expiries, 2 do
    if is_alive(expiries[i] - now) then lock[2] = lock[2] + 1 end
  end
  return refusal or lock
end

steps = {
  w = {run = acquire, arity = 4},
  c = {run = confirm, arity = 4},
  n = {run = renew, arity = 5},
  y = {run = yield, arity = 3},
  l = {run = leave, arity = 2},
  i = {run = inspect, arity = 1},
}
run_batch()
return reply
