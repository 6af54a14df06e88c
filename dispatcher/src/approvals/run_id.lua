-- Identifies this Redis process, so it changes with a restart or a failover.
-- Returns false if the user may not run INFO.
local function get_run_id()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%w+)') or false
end

