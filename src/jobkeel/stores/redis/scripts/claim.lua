-- If the reply is lost, the worker finds these jobs in its groups and gives them back.
local worker, lease_end, quotas = unpack(given)
local time = call('TIME')
local claimed = {}
if time[1] + time[2] / 1e6 > lease_end then return claimed end
go_on_when_full()

for _, quota in ipairs(quotas) do
  local lane, count, ready, running = unpack(quota)
  local entries = call('ZRANGE', base .. lane, 0, count - 1)
  if #entries > 0 then
    local ids = ids_of(entries)
    local stamps, fields, members = read('stamps', ids), {}, {}
    local format, match = string.format, string.match
    for i = 1, #ids do
      local serial, token = match(stamps[i], '^(%d+) (%d+)')
      stamps[i] = format('%s %d ', serial, token + 1) .. worker
      fields[2 * i - 1], fields[2 * i] = ids[i], stamps[i]
      members[2 * i - 1], members[2 * i] = '0', entries[i]
    end
    claimed[#claimed + 1] = { stamps, read('bodies', ids) }
    write('HSET', 'stamps', fields)
    call('ZREMRANGEBYRANK', base .. lane, 0, #entries - 1)
    write('ZREM', ready, entries)
    write('ZADD', running, members)
    call('SADD', base .. 'groups', running)
    forget_if_empty('lanes', lane)
    forget_if_empty('groups', ready)
  end
end
return claimed
