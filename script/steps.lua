-- The lock script's other steps. Each takes the current terms and its arguments.

local MISSING = 0

local function update_holder(key, owner, depth, token, holder, ms, mode, about)
  local entry = format('%s %d', depth, tonumber(token)) .. entry_tail(holder.stamp, now + ms, mode, about)
  return store_holder(key, owner, entry, format('%d', ms), mode)
end

-- Returns the result of an acquire that may not take the lock, or else nil.
local function contest(terms, key, owner, _, ticket)
  if cooling then return {'cooling'} end
  local resent = live_holder(key, owner)
  if resent then return resent.vote end
  local refusal = conflict(key, terms.mode)
  if not refusal or refusal[1] == 'busy' or refusal[1] == 'slot' then
    refusal = earlier_waiter(key, terms.mode, ticket) or refusal
  end
  if refusal and ticket then
    enqueue(key, ticket)
  elseif ticket and terms.mode == 'x' then
    -- Its entry keeps everyone out, and a yield puts the ticket back.
    dequeue(key, ticket)
  end
  return refusal
end

local function confirm(_, key, owner, counter, token)
  if cooling then return {'cooling'} end
  raise_counter(counter, token)
  local holder = live_holder(key, owner)
  -- A larger vote was cast after someone else's, who may have this very token.
  if not holder or holder.vote > tonumber(token) then return MISSING end
  return update_holder(key, owner, holder.depth, token, holder, holder.left, holder.mode, holder.about) or 1
end

-- A cooling node renews and plants too, uncounted, so that it already has the
-- lease when it serves again and the next node restarts.
local function renew(terms, key, owner, token, depth, from)
  local holder = live_holder(key, owner)
  if not holder and from == '+' then
    if not conflict(key, terms.mode) then holder = {left = 0, stamp = stamp} end
  elseif not holder and from ~= '' then
    -- A late message can bring an expired owner back, but not with its stamp. A
    -- snapshot can bring the stamp back, but not with the random part of the gen.
    local exporter, life = string.match(from, '^%S+'), string.match(gen, '^%x+')
    holder = live_holder(key, exporter)
    if not (holder and string.find(from, ' ' .. life .. ':%d+@' .. holder.stamp)) then return MISSING end
    call('HDEL', key, exporter)
  end
  if not holder then return MISSING end
  local ms = math.max(holder.left, terms.ttl)
  return update_holder(key, owner, depth, token, holder, ms, terms.mode, terms.about) or tonumber(holder.stamp)
end

local function release(_, key, owner, ticket)
  local removed = try('HDEL', key, owner)
  if ticket then dequeue(key, ticket) end
  wake(key)
  return removed == 1 and 1 or MISSING
end

-- Wakes only an earlier waiter whom this attempt was blocking, or waiters could
-- wake each other for ever.
local function yield(_, key, owner, ticket)
  local removed = try('HDEL', key, owner)
  enqueue(key, ticket)
  if removed == 1 and earlier_waiter(key, string.match(ticket, '[^:]*$'), ticket) then wake(key, ticket) end
  return 1
end

local function leave(_, key, ticket)
  dequeue(key, ticket)
  wake(key)
  return 1
end

local function inspect(_, key)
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

return {
  a = {run = contest, arity = 3},
  w = {run = contest, arity = 4},
  c = {run = confirm, arity = 4},
  n = {run = renew, arity = 5},
  r = {run = release, arity = 2},
  x = {run = release, arity = 3},
  y = {run = yield, arity = 3},
  l = {run = leave, arity = 2},
  i = {run = inspect, arity = 1},
}
