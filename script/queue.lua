-- Waiters are a sorted set of tickets, "time:client:mode", in byte order, with
-- each ticket's expiry in a hash beside it. Safety never depends on them.

local QUEUE, TICKET_LIFE = META .. ':queue:', 3000

local function enqueue(key, ticket)
  local order, expiries = QUEUE .. key, META .. ':alive:' .. key
  local life, expiry = format('%d', TICKET_LIFE), format('%d', now + TICKET_LIFE)
  call('HSET', META, 'queued', expiry)
  call('ZADD', order, '0', ticket)
  call('PEXPIRE', order, life)
  call('HSET', expiries, ticket, expiry)
  call('PEXPIRE', expiries, life)
end

local function dequeue(key, ticket)
  call('ZREM', QUEUE .. key, ticket)
  call('HDEL', META .. ':alive:' .. key, ticket)
end

-- More than a whole life is left only if the clock stepped back.
local function is_alive(left) return left > 0 and left <= TICKET_LIFE end

-- Iterates over the live tickets before a given one, or over all, as ticket, ms left, client, mode.
local function waiters(key, before)
  local bound = before and '(' .. before or '+'
  return function(_, last)
    while true do
      local ticket = call('ZRANGEBYLEX', QUEUE .. key, last and '(' .. last or '-', bound, 'LIMIT', '0', '1')[1]
      if not ticket then return end
      local left = (tonumber(call('HGET', META .. ':alive:' .. key, ticket)) or 0) - now
      if is_alive(left) then return ticket, left, string.match(ticket, ':(.*):(.*)$') end
      dequeue(key, ticket)
    end
  end
end

-- A caller with no ticket comes after everyone.
local function earlier_waiter(key, wanted, ticket)
  for _, left, _, wants in waiters(key, ticket) do
    if wanted ~= 's' or wants ~= 's' then return {'queued', left} end
  end
end

-- Wakes the first waiter if it can go, and the readers behind a first reader.
-- Given a ticket, it looks only at earlier ones.
local function wake(key, before)
  local readers = false
  for _, _, client, wants in waiters(key, before) do
    if readers then
      if wants ~= 's' then return end
    else
      local refusal = conflict(key, wants)
      if refusal and refusal[1] == 'busy' then return end
    end
    try('PUBLISH', META .. ':wake:' .. client, key)
    if wants ~= 's' then return end
    readers = true
  end
end

