-- Begin, read or end a snapshot. snapshot.py explains.
local action, snapshot, patience, hashes, fields, room = unpack(given)

-- As go_on_when_full, but this also finds out whether the server takes writes at all.
if type(redis.pcall('HDEL', base .. 'job-stamps', '')) == 'table' then return false end
if action == 'end' then return end_snapshot(snapshot) end
if action == 'read' and not call('ZSCORE', base .. 'snapshots', snapshot) then return false end
call('ZADD', base .. 'snapshots', call('TIME')[1] + patience, snapshot)
if action == 'begin' then return true end

local values = {}
for _, field in ipairs(fields) do
  if room <= 0 then break end
  for _, hash in ipairs(hashes) do
    local value = call('HGET', base .. kept(snapshot, hash), field) or call('HGET', base .. hash, field) or ''
    values[#values + 1], room = value, room - #value
  end
end
return values
