-- If the reply is lost, the worker finds these jobs in its groups and gives them back.
local worker, lease_end, quotas = unpack(given)
local time = call('TIME')
local claimed = {}
if time[1] + time[2] / 1e6 > lease_end then return claimed end
go_on_when_full()
local snapshots = open_snapshots()

for _, quota in ipairs(quotas) do
  local lane, count, unclaimed, running, is_ready_lane = unpack(quota)
  local entries = call('ZRANGE', base .. lane, 0, count - 1)
  if #entries > 0 then
    local ids = ids_of(entries)
    local stamps, fields, members = read('job-stamps', ids), {}, {}
    local sub, ends = string.sub, {} -- jobs that were enqueued together have the same token
    for i = 1, #ids do
      local token = sub(stamps[i], SERIAL_WIDTH + 1)
      ends[token] = ends[token] or string.format(' %d ', token + 1) .. worker
      stamps[i] = sub(stamps[i], 1, SERIAL_WIDTH) .. ends[token]
      fields[2 * i - 1], fields[2 * i] = ids[i], stamps[i]
      members[2 * i - 1], members[2 * i] = '0', entries[i]
    end
    claimed[#claimed + 1] = { stamps, read('job-bodies', ids) }
    keep_old_values(snapshots, 'job-stamps', ids)
    write('HSET', 'job-stamps', fields)
    call('ZREMRANGEBYRANK', base .. lane, 0, #entries - 1)
    write('ZREM', unclaimed, entries)
    write('ZADD', running, members)
    register_key('groups:all', running)
    unregister_if_empty('groups:all', unclaimed)
    if is_ready_lane then unregister_if_empty('ready-lanes', lane) end
  end
end
return claimed
