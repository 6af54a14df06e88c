-- Files a request, unless its call already has one or `PendingCounts::has_capacity` is false.
local call, id, all_pending, agent_pending, caller_pending, user_pending, legacy_call = unpack(KEYS)
local binding, stage, record, ttl, max_pending, max_per_caller, first_weight, has_user = unpack(ARGV)

for _, key in ipairs({ call, legacy_call }) do
  local known, run_id = unpack(redis.call('HMGET', key, 'record', 'run_id'))
  -- An approval that another Redis process stored may have been used since.
  if known and (not run_id or run_id == get_run_id()) then return known end
  if known then redis.call('DEL', key) end
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function count(index)
  redis.call('ZREMRANGEBYSCORE', index, '-inf', now)
  return redis.call('ZCARD', index)
end
local remaining = tonumber(max_pending) - count(all_pending) - 1
local caller_count = count(caller_pending)
local weight = caller_count == 0 and tonumber(first_weight) or 1
if caller_count >= tonumber(max_per_caller)
  or math.max(count(agent_pending), count(user_pending)) > weight * remaining then
  return 'full'
end

for _, index in ipairs({ all_pending, agent_pending, caller_pending, has_user == '1' and user_pending or nil }) do
  redis.call('ZADD', index, now + ttl, binding)
  if redis.call('PTTL', index) < tonumber(ttl) then redis.call('PEXPIRE', index, ttl) end
end
redis.call('HSET', call, 'stage', stage, 'record', record)
redis.call('PEXPIRE', call, ttl)
redis.call('SET', id, binding, 'PX', ttl)
return 'filed'
