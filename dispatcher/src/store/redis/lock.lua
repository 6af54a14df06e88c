-- Acquires or releases the lock KEYS[1]. Returns 1 on success. Both actions are idempotent.
local lock, action, holder, ttl = KEYS[1], unpack(ARGV)
local current = redis.call('GET', lock)
if action == 'release' then
  if current == holder then redis.call('DEL', lock) end
  return 1
end
if current and current ~= holder then return 0 end
redis.call('SET', lock, holder, 'PX', ttl)
return 1
