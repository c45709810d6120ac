-- The first jobs of each lane.
local last, lanes = unpack(given)
local entries = {}
for _, lane in ipairs(lanes) do
  for _, entry in ipairs(call('ZRANGE', base .. lane, '0', last)) do entries[#entries + 1] = entry end
end
return read_jobs(ids_of(entries))
