-- Replaces a request that is still as it was seen. Given no record, removes it.
-- KEYS after the first two are the indexes of pending requests. Returns 1 on success.
local call, id = unpack(KEYS)
local binding, seen, stage, record, ttl, is_approval = unpack(ARGV)

local current_stage, current_record, run_id = unpack(redis.call('HMGET', call, 'stage', 'record', 'run_id'))
-- A decision is sent again if its reply was lost.
if record and record == current_record then return 1 end
if current_stage ~= seen or (run_id and run_id ~= get_run_id()) then return 0 end

for i = 3, #KEYS do
  redis.call('ZREM', KEYS[i], binding)
end
if not record then
  redis.call('DEL', call, id)
  return 1
end
redis.call('HSET', call, 'stage', stage, 'record', record)
run_id = is_approval == '1' and get_run_id()
if run_id then redis.call('HSET', call, 'run_id', run_id) end
redis.call('PEXPIRE', call, ttl)
redis.call('PEXPIRE', id, ttl)
return 1
