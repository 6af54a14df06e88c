-- Leases are sorted sets of ids, scored by when they lapse on Redis's clock: one set for the
-- provider, and one for this caller. `contenders` has the callers that have recently competed for
-- them, and `next_caller` names a waiting one for which the next free slot is reserved.
-- Returns 1 if the lease is now held, 0 if not, and 2 if not while the caller is below its share.
local leases, own_leases, contenders, next_caller = unpack(KEYS)
local action, id, term, limit = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local caller, contention_time, reservation_time = ARGV[5], ARGV[6], ARGV[7]
if action == 'release' then
  redis.call('ZREM', leases, id)
  redis.call('ZREM', own_leases, id)
  return 0
end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function count_live(set)
  redis.call('ZREMRANGEBYSCORE', set, '-inf', now)
  return redis.call('ZCARD', set)
end

-- A renewal ignores the limit: its call is in flight, even if Redis has forgotten it.
if action == 'take' then
  local free, share = limit - count_live(leases), limit
  if count_live(contenders) > 0 or free <= 0 then
    redis.call('ZADD', contenders, now + contention_time, caller)
    share = math.max(1, math.floor(limit / redis.call('ZCARD', contenders)))
  end
  local reserved_for = redis.call('GET', next_caller)
  local is_reserved_for_other = reserved_for and reserved_for ~= caller
  local is_below_share = count_live(own_leases) < share
  if not is_below_share or free <= (is_reserved_for_other and 1 or 0) then
    -- Shares apply only while some caller is being refused.
    redis.call('PEXPIRE', contenders, contention_time)
    if is_below_share and not is_reserved_for_other then
      redis.call('SET', next_caller, caller, 'PX', reservation_time)
    end
    return is_below_share and 2 or 0
  end
  if reserved_for == caller then redis.call('DEL', next_caller) end
end
for _, set in ipairs({ leases, own_leases }) do
  redis.call('ZADD', set, now + term, id)
  redis.call('PEXPIRE', set, term)
end
return 1
