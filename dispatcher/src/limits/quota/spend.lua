-- `Ledger::spend`, on Redis's clock.
-- KEYS has two counters for each budget: its calls, and this caller's refused calls. A budget that
-- counts no refusals names its first counter twice.
-- ARGV holds the usage (check, call or refusal), then each budget's limit and period in milliseconds.
-- Returns 0 if every budget has room, or else the milliseconds until it has.
local usage, counts, wait = ARGV[1], redis.call('MGET', unpack(KEYS)), 0

local function get_time_left(key, period)
  local left = redis.call('PTTL', key)
  -- A reload may have shortened the period since the window opened.
  if left == -1 or left > tonumber(period) then
    left = tonumber(period)
    redis.call('PEXPIRE', key, period)
  end
  -- A key lives through the millisecond in which it expires.
  return left + 1
end

for i = 1, #KEYS, 2 do
  local limit, period = tonumber(ARGV[i + 1]), ARGV[i + 2]
  local calls = tonumber(counts[i] or 0)
  local refusals = KEYS[i + 1] ~= KEYS[i] and tonumber(counts[i + 1] or 0) or 0
  if calls + refusals >= limit then
    local calls_left, refusals_left = get_time_left(KEYS[i], period), get_time_left(KEYS[i + 1], period)
    wait = math.max(wait, 1, math.min(calls_left, refusals_left))
    if calls >= limit then wait = math.max(wait, calls_left) end
    if refusals >= limit then wait = math.max(wait, refusals_left) end
  end
end
if wait > 0 then
  return wait
end
for i = 1, #KEYS, 2 do
  local key = usage == 'call' and KEYS[i] or usage == 'refusal' and KEYS[i + 1] ~= KEYS[i] and KEYS[i + 1]
  if key and redis.call('INCR', key) == 1 then
    redis.call('PEXPIRE', key, ARGV[i + 2])
  end
end
return 0
