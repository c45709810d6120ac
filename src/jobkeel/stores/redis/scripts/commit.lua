-- Check everything, then write: a script that stops halfway keeps what it has written.
-- Sent twice, it finds its own changes and reports a conflict.
local checks, tokens, writes, shrunk = unpack(given)
local new_ids, new_stamps, new_entries, is_intake, channel = unpack(given, 5)

for _, check in ipairs(checks) do
  local fields, expected = check[2], check[3]
  local found = read(check[1], fields)
  for i = 1, #fields do
    if found[i] ~= expected[i] then return fields[i] end
  end
end

for id, token in pairs(tokens) do
  local stamp = call('HGET', base .. 'stamps', id)
  if (stamp and string.match(stamp, '^%d+ (%d+)')) ~= token then return id end
end

if not is_intake then go_on_when_full() end

if #new_ids > 0 then
  local last = call('INCRBY', base .. 'serial', #new_ids) - #new_ids
  local stamps, entries, format = {}, {}, string.format
  for i, id in ipairs(new_ids) do
    local serial = format('%013d', last + i)
    stamps[2 * i - 1], stamps[2 * i], entries[i] = id, serial .. new_stamps[i], serial .. id
  end
  write('HSET', 'stamps', stamps)
  for key, members in pairs(new_entries) do
    for i = 2, #members, 2 do members[i] = entries[members[i]] end
    write('ZADD', key, members)
  end
end

for _, each in ipairs(writes) do write(each[1], each[2], each[3]) end
for key, register in pairs(shrunk) do forget_if_empty(register, key) end

-- An account may be barred from channels, and the commit has happened all the same.
if channel then redis.pcall('PUBLISH', channel, '') end
return false
