-- One provider's sessions: `LocalTable`, on Redis's clock.
-- `records` maps a caller's key to its record, which is empty once the session is evicted.
-- `open` scores keys by their last use, and `ended` by their eviction.
local records, open, ended = unpack(KEYS)
local action, retention = ARGV[1], tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function store(key, record)
  redis.call('HSET', records, key, record)
  redis.call('ZADD', open, now, key)
  redis.call('ZREM', ended, key)
end

local function extend_expiry(milliseconds)
  for _, key in ipairs(KEYS) do
    if redis.call('PTTL', key) < milliseconds then redis.call('PEXPIRE', key, milliseconds) end
  end
end

-- The lowest-scored key of `set`, and the milliseconds since its score.
local function get_oldest(set)
  local oldest = redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')
  return oldest[1], oldest[2] and now - oldest[2]
end

local rows = {}
local function add_row(key, record)
  table.insert(rows, key)
  table.insert(rows, record or '')
end

if action == 'get' then
  return redis.call('HGET', records, ARGV[3])
end

if action == 'swap' then
  local key, record, expected = ARGV[3], ARGV[4], ARGV[5]
  local current = redis.call('HGET', records, key)
  if current and current ~= '' and current ~= expected then return current end
  store(key, record)
  extend_expiry(retention)
  return false
end

if action == 'touch' then
  for index = 3, #ARGV, 2 do
    local key, record = ARGV[index], ARGV[index + 1]
    local current = redis.call('HGET', records, key)
    if current and current ~= record then add_row(key, record) else store(key, record) end
  end
  extend_expiry(retention)
  return rows
end

if action == 'list' then
  for _, key in ipairs(redis.call('ZREVRANGE', open, 0, ARGV[3] - 1)) do
    add_row(key, redis.call('HGET', records, key))
  end
  return rows
end

local idle_timeout, min_idle = tonumber(ARGV[3]), tonumber(ARGV[4])
local max_sessions, batch = tonumber(ARGV[5]), tonumber(ARGV[6])
for _ = 1, batch do
  local key, idle = get_oldest(open)
  if not key or idle < min_idle then break end
  if idle < idle_timeout and redis.call('ZCARD', open) <= max_sessions then break end
  add_row(key, redis.call('HGET', records, key))
  redis.call('HSET', records, key, '')
  redis.call('ZREM', open, key)
  redis.call('ZADD', ended, now, key)
end
for _ = 1, batch do
  local key, age = get_oldest(ended)
  if not key or (age < retention and redis.call('ZCARD', ended) <= max_sessions) then break end
  redis.call('HDEL', records, key)
  redis.call('ZREM', ended, key)
end
local open_count = redis.call('ZCARD', open)
if open_count > 0 or #rows > 0 then extend_expiry(retention) end
return { open_count, rows }
