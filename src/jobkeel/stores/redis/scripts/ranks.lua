-- The first job of each of the first ranks of each lane.
local ranks, lanes = unpack(given)
local entries = {}
for _, lane in ipairs(lanes) do
  local lowest = '-inf'
  for _ = 1, ranks do
    local head = call('ZRANGEBYSCORE', base .. lane, lowest, 'inf', 'WITHSCORES', 'LIMIT', '0', '1')
    if #head == 0 then break end
    entries[#entries + 1], lowest = head[1], '(' .. head[2]
  end
end
return read_jobs(ids_of(entries))
