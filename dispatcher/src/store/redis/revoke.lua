-- KEYS[1] is a sorted set of names, scored by the time of their latest revocation.
-- ARGV holds the retention in milliseconds (0 for ever), the oldest time to keep, and then pairs
-- of a name and a time.
local revocations, retention, oldest = KEYS[1], tonumber(ARGV[1]), ARGV[2]
for i = 3, #ARGV, 2 do
  if tonumber(redis.call('ZSCORE', revocations, ARGV[i]) or 0) < tonumber(ARGV[i + 1]) then
    redis.call('ZADD', revocations, ARGV[i + 1], ARGV[i])
  end
end
if retention > 0 then
  redis.call('ZREMRANGEBYSCORE', revocations, '-inf', '(' .. oldest)
  redis.call('PEXPIRE', revocations, ARGV[1])
end
return 1
