-- Every call of the Redis store. ARGV is the namespace, the call's name, then its arguments.
--
--   <ns><partition>:values   hash of key to value
--   <ns><partition>:keys     the same keys, in order
--   <ns><folder>:blobs       hash of name to data
--   <ns>places               every partition and folder, in order, to find those under another
--   <ns>deadlines            partitions by the time they expire
--   <ns>wakes                "<partition> <key>" by wake time; never expires
--
-- Redis refuses a script for lack of memory only at its first write, so that write adds the data.

local ns, call, place = ARGV[1], ARGV[2], ARGV[3]
local places, deadlines, wakes = ns .. 'places', ns .. 'deadlines', ns .. 'wakes'

local function keys_of(name)
  return ns .. name .. ':values', ns .. name .. ':keys', ns .. name .. ':blobs'
end

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function family(name)
  local names = redis.call('ZRANGEBYLEX', places, '[' .. name .. '/', '(' .. name .. '0')
  names[#names + 1] = name
  return names
end

-- A place expires at the earliest deadline of itself and the partitions above it. One that has
-- passed no longer counts, so that a name can be used again.
local function set_expiry(name)
  local earliest, time = nil, now()
  for stop in string.gmatch(name .. '/', '()/') do
    local at = tonumber(redis.call('ZSCORE', deadlines, string.sub(name, 1, stop - 1)))
    if at and at > time and at < (earliest or math.huge) then earliest = at end
  end
  for _, key in ipairs({keys_of(name)}) do
    if earliest then
      redis.call('PEXPIREAT', key, string.format('%.0f', earliest))
    else
      redis.call('PERSIST', key)
    end
  end
end

local function register_if_new(hash)
  if redis.call('HLEN', hash) == 1 then
    redis.call('ZADD', places, 0, place)
    set_expiry(place)
  end
end

local function forget_if_empty(name)
  if redis.call('EXISTS', keys_of(name)) == 0 then redis.call('ZREM', places, name) end
end

if call == 'due' then
  for _, expired in ipairs(redis.call('ZRANGEBYSCORE', deadlines, 0, now() - 1000, 'LIMIT', 0, 200)) do
    for _, name in ipairs(family(expired)) do forget_if_empty(name) end
    redis.call('ZREM', deadlines, expired)
  end
  return redis.call('ZRANGEBYSCORE', wakes, '-inf', ARGV[3], 'WITHSCORES', 'LIMIT', 0, ARGV[4])
end

if call == 'first_place' then
  return redis.call('ZRANGEBYLEX', places, '[' .. place, '+', 'LIMIT', 0, 1)
end

local values, keys, blobs = keys_of(place)

if call == 'insert' then
  local key, value, wake_at, after, expires_at = unpack(ARGV, 4)
  if after ~= '' and redis.call('HEXISTS', values, after) == 0 then return 0 end
  if redis.call('HSETNX', values, key, value) == 0 then return 0 end
  redis.call('ZADD', keys, 0, key)
  if wake_at ~= '' then redis.call('ZADD', wakes, wake_at, place .. ' ' .. key) end
  register_if_new(values)
  local moved
  if expires_at == '' then
    moved = redis.call('ZREM', deadlines, place)
  else
    moved = redis.call('ZADD', deadlines, 'CH', expires_at, place)
  end
  if moved == 1 then
    for _, name in ipairs(family(place)) do set_expiry(name) end
  end
  return 1

elseif call == 'scan' then
  local low, high, page, reverse = '[' .. ARGV[4], '(' .. ARGV[5], ARGV[6], ARGV[7] == '1'
  local found = reverse and redis.call('ZREVRANGEBYLEX', keys, high, low, 'LIMIT', 0, page)
    or redis.call('ZRANGEBYLEX', keys, low, high, 'LIMIT', 0, page)
  local reply = {table.concat(found, ' ')}
  for i, key in ipairs(found) do reply[i + 1] = redis.call('HGET', values, key) end
  return reply

elseif call == 'get' then
  return redis.call('HGET', values, ARGV[4])

elseif call == 'put' then
  local key, value, wake_at = unpack(ARGV, 4)
  redis.call('HSET', values, key, value)
  redis.call('ZADD', keys, 0, key)
  if wake_at == '' then
    redis.call('ZREM', wakes, place .. ' ' .. key)
  else
    redis.call('ZADD', wakes, wake_at, place .. ' ' .. key)
  end
  register_if_new(values)

elseif call == 'delete' then
  for key in string.gmatch(ARGV[4], '%S+') do
    redis.call('HDEL', values, key)
    redis.call('ZREM', keys, key)
    redis.call('ZREM', wakes, place .. ' ' .. key)
  end
  forget_if_empty(place)

elseif call == 'settle' then
  local wake = place .. ' ' .. ARGV[4]
  if tonumber(redis.call('ZSCORE', wakes, wake)) == tonumber(ARGV[5]) then
    redis.call('ZREM', wakes, wake)
  end

elseif call == 'write' then
  redis.call('HSET', blobs, ARGV[4], ARGV[5])
  register_if_new(blobs)

elseif call == 'read' then
  return redis.call('HGET', blobs, ARGV[4])

elseif call == 'names' then
  return redis.call('HKEYS', blobs)

elseif call == 'remove' then
  for name in string.gmatch(ARGV[4], '%S+') do redis.call('HDEL', blobs, name) end
  forget_if_empty(place)
end
