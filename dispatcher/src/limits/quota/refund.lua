-- `Ledger::refund`, on Redis's clock.
-- KEYS are the budgets' counters. ARGV holds the milliseconds since the charge, then each one's period.
for i, key in ipairs(KEYS) do
  local left = redis.call('PTTL', key)
  -- Both times are rounded to a millisecond.
  if left >= 0 and ARGV[i + 1] - left + 1 >= tonumber(ARGV[1]) and redis.call('DECR', key) <= 0 then
    redis.call('DEL', key)
  end
end
return 0
