-- Sets KEYS[1] to ARGV[2], or deletes it if that is not given, provided that it is still ARGV[1].
-- An empty ARGV[1] stands for no record. Returns 1 on success.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if ARGV[2] then
  redis.call('SET', KEYS[1], ARGV[2])
else
  redis.call('DEL', KEYS[1])
end
return 1
