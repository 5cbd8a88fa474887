-- Runs one step of recovery or membership, then reports. Follows common.
--
-- ARGV   the step and its arguments:
--   probe                  only report
--   read                   report with counters
--   mark random gen        a lost node, or one with this gen, gets a new gen and is unadmitted
--   fence                  an admitted node advances its gen; reports with counters
--   admit gen id members floor wait blind seed (counter value)...
--   raise floor            no counter of an admitted node is below floor
--   unblind gen            end a blind wait
--   retire random gen members
--                          a node with this gen leaves its member set for good, in favour
--                          of these members; with counters
--   pledge gen heirs       a retired node notes the gens of the first nodes that its state goes to
--   reset random           forget everything but the counters
-- Reply  {{name, value, ...}, {counter, value, ...}}; the names are those of Report.

local step = ARGV[1]

local function field(text, name)
  local _, last = string.find(text, '\n' .. name .. ':', 1, true)
  return last and string.match(text, '^[^\r]*', last + 1) or ''
end

local function denied_commands()
  local denied, queue = {}, META .. ':queue:'
  for _, command in ipairs({
    {'evalsha', 'sha', '1', META}, {'info', 'server'}, {'exists', queue}, {'pttl', queue}, {'pexpire', queue, '1'},
    {'hget', META, 'f'}, {'hmget', META, 'f'}, {'hgetall', META}, {'hrandfield', META}, {'hset', META, 'f', 'v'},
    {'hincrby', META, 'f', '1'}, {'hdel', META, 'f'}, {'zadd', queue, '0', 'm'}, {'zrem', queue, 'm'},
    {'zrangebylex', queue, '-', '+'},
  }) do
    if not redis.acl_check_cmd(unpack(command)) then denied[#denied + 1] = '+' .. command[1] end
  end
  return table.concat(denied, ' ')
end

local denied = redis.acl_check_cmd and denied_commands() or ''
if denied ~= '' then return {{'denied', denied}, {}} end

local server, replication, memory = info('server'), info('replication'), info('memory')
local run, repl = field(server, 'run_id'), field(replication, 'master_replid')
local replica = field(replication, 'role') == 'slave'

local NAMES = {'format', 'run', 'repl', 'gen', 'admitted', 'retired', 'id', 'members', 'floor', 'cool', 'horizon',
  'span', 'blind', 'seed', 'relapsed', 'mishaps', 'heirs'}

-- Evictions and SWAPDBs change a running server's data and leave the meta be.
local stats = info('commandstats')
local mishaps = (tonumber(field(info('stats'), 'evicted_keys')) or 0)
  + (tonumber(string.match(field(stats, 'cmdstat_swapdb'), '%d+') or 0))

local function load_meta()
  local meta, values = {}, call('HMGET', META, unpack(NAMES))
  for i, name in ipairs(NAMES) do meta[name] = values[i] end
  meta.lost = meta.run ~= run or meta.repl ~= repl or mishaps > (tonumber(meta.mishaps) or 0)
  return meta
end

local meta = load_meta()

local function new_gen(random)
  return string.sub(redis.sha1hex(random .. clock[1] .. clock[2] .. repl), 1, 20) .. ':0'
end

-- Keeps counters, horizon and cooldown: old ones can only make the node safer.
local function unadmit(random)
  call('HSET', META, 'format', FORMAT, 'run', run, 'repl', repl, 'gen', new_gen(random),
    'mishaps', mishaps, 'relapsed', meta.run == run and 1 or 0)
  call('HDEL', META, 'admitted', 'id', 'members', 'seed', 'blind')
end

local steps = {}

function steps.mark(random, gen)
  if meta.lost or meta.gen == gen then unadmit(random) end
end

function steps.fence()
  if meta.lost or not meta.admitted then return end
  local random, count = string.match(meta.gen, '^(.*):(%d+)$')
  call('HSET', META, 'gen', random .. ':' .. (count + 1))
end

function steps.admit(gen, id, members, floor, wait, blind, seed)
  local open = meta.retired == members or not (meta.retired or meta.admitted)
  if meta.lost or meta.gen ~= gen or not open then return end
  for i = 9, #ARGV, 2 do raise_counter(ARGV[i], ARGV[i + 1]) end
  raise_counter('floor', floor)
  wait = tonumber(wait)
  raise_horizon(now, wait, meta.horizon, meta.span)
  call('HSET', META, 'admitted', 1, 'id', id, 'members', members, 'seed', seed, 'blind', blind,
    'floor', call('HGET', META, 'floor') or 0, 'cool', math.max(tonumber(meta.cool) or 0, wait > 0 and now + wait or 0))
  call('HDEL', META, 'retired', 'heirs')
end

function steps.raise(floor)
  if not meta.lost and meta.admitted then raise_counter('floor', floor) end
end

function steps.unblind(gen)
  if not meta.lost and meta.gen == gen and meta.blind == '1' then call('HSET', META, 'cool', 0, 'horizon', 0, 'blind', 0) end
end

function steps.retire(random, gen, members)
  if meta.lost or gen ~= meta.gen then return end
  -- What it kept for one successor is stale for any other.
  if meta.retired then unadmit(random) end
  call('HSET', META, 'retired', members, 'gen', new_gen(random))
  call('HDEL', META, 'heirs')
end

function steps.pledge(gen, heirs)
  if gen == meta.gen and meta.retired and not meta.heirs then call('HSET', META, 'heirs', heirs) end
end

function steps.reset(random)
  unadmit(random)
  call('HDEL', META, 'retired', 'heirs', 'cool', 'horizon', 'span')
end

local writable = not replica and (not meta.format or meta.format == FORMAT)
if writable and steps[step] then
  steps[step](unpack(ARGV, 2, math.min(#ARGV, 8)))
  meta = load_meta()
end

-- A reset of the statistics must not hide the next mishap.
if writable and mishaps < (tonumber(meta.mishaps) or 0) then call('HSET', META, 'mishaps', mishaps) end

local function time_left(deadline)
  return math.max(0, math.min((tonumber(deadline) or 0) - now, tonumber(meta.span) or 0))
end

-- A clock that stepped back must not stretch the cooldown by the whole step.
local cooldown = time_left(meta.cool)
if writable and (tonumber(meta.cool) or 0) > now + cooldown then call('HSET', META, 'cool', now + cooldown) end

-- Seconds for which this server can be shown never to have held our state.
local function blank_uptime()
  if run == '' or stats == '' or meta.relapsed == '1' or not string.find(field(replication, 'master_replid2'), '^0+$') then
    return 0
  end
  for _, trace in ipairs({'flush', 'swapdb', 'replicaof', 'slaveof', 'failover', 'config|resetstat'}) do
    if string.find(stats, 'cmdstat_' .. trace, 1, true) then return 0 end
  end
  return math.max(0, tonumber(field(server, 'uptime_in_seconds')) or 0)
end

local counters = {}
if step == 'read' or step == 'fence' or step == 'retire' then
  local all = call('HGETALL', META)
  for i = 1, #all, 2 do
    if string.find(all[i], '^%d+$') then
      counters[#counters + 1] = all[i]
      counters[#counters + 1] = all[i + 1]
    end
  end
end

local member = not meta.lost and meta.admitted
return {{
  'format', meta.format or FORMAT,
  'version', field(server, 'redis_version'),
  'replica', replica and 1 or 0,
  'cluster', field(server, 'redis_mode') .. field(server, 'server_mode') == 'cluster' and 1 or 0,
  'maxmemory', field(memory, 'maxmemory'),
  'policy', field(memory, 'maxmemory_policy'),
  'run', run,
  'lost', meta.lost and 1 or 0,
  'admitted', member and 1 or 0,
  'gen', not meta.lost and meta.gen or '',
  'id', member and meta.id or '',
  'members', member and meta.members or '',
  'seed', member and meta.seed or '',
  'retired', meta.retired or '',
  'heirs', meta.heirs or '',
  'floor', meta.floor or 0,
  'cooldown', cooldown,
  'blind', cooldown > 0 and meta.blind == '1' and 1 or 0,
  'horizon', time_left(meta.horizon),
  'time', micros,
  'uptime', step == 'read' and blank_uptime() * 1000 or 0,
}, counters}
