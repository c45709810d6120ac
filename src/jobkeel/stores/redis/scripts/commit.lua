-- Check everything, then write: a script that stops halfway keeps what it has written.
-- Sent twice, it finds its own changes and reports a conflict.
-- After the packed arguments come the jobs' ids and bodies, and then the cells' keys and values.
local checks, tokens, writes, grown = unpack(given)
local new_ids, new_stamps, new_entries, is_intake, channel, failure_tallies = unpack(given, 5)
local last_body = 1 + given[11]

for _, check in ipairs(checks) do
  local fields, expected = check[2], check[3]
  local found = read(check[1], fields)
  for i = 1, #fields do
    if found[i] ~= expected[i] then return fields[i] end
  end
end

for id, token in pairs(tokens) do
  local stamp = call('HGET', base .. 'job-stamps', id)
  if (stamp and string.match(stamp, '^%d+ (%d+)')) ~= token then return id end
end

if not is_intake then go_on_when_full() end

local snapshots = open_snapshots()
if #snapshots > 0 then
  for _, check in ipairs(checks) do
    local stamps, fields, _, is_only_read = unpack(check)
    if not is_only_read then
      keep_old_values(snapshots, stamps, fields)
      keep_old_values(snapshots, stamps == 'job-stamps' and 'job-bodies' or 'cell-values', fields)
    end
  end
end

if #new_ids > 0 then
  local last = call('INCRBY', base .. 'serial', #new_ids) - #new_ids
  local stamps, entries, format = {}, {}, string.format
  for i, id in ipairs(new_ids) do
    local serial = format('%013d', last + i)
    stamps[2 * i - 1], stamps[2 * i], entries[i] = id, serial .. new_stamps[i], serial .. id
  end
  write('HSET', 'job-stamps', stamps)
  for key, members in pairs(new_entries) do
    for i = 2, #members, 2 do members[i] = entries[members[i]] end
    write('ZADD', key, members)
  end
end

write('HSET', 'job-bodies', ARGV, 2, last_body)
write('HSET', 'cell-values', ARGV, last_body + 1)
local shrunk = {}
for _, each in ipairs(writes) do
  local key, register = each[2], each[4]
  if write(each[1], key, each[3]) > 0 and register then shrunk[key] = register end
end
for key, register in pairs(grown) do register_key(register, key) end
for key, register in pairs(shrunk) do unregister_if_empty(register, key) end
for group, amount in pairs(failure_tallies) do
  local counts = base .. 'failure-counts'
  if tonumber(call('ZINCRBY', counts, amount, group)) <= 0 then call('ZREM', counts, group) end
end

-- An account may be barred from channels, and the commit has happened all the same.
if channel then redis.pcall('PUBLISH', channel, '') end
return false
