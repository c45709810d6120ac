-- The cells with the highest keys in each range: how many each has, then all keys and values.
local ranges, limit = unpack(given)
local counts, keys = {}, {}
for i, range in ipairs(ranges) do
  local page = call('ZREVRANGEBYLEX', base .. 'cell-keys', range[1], range[2], 'LIMIT', '0', limit)
  counts[i] = #page
  for _, key in ipairs(page) do keys[#keys + 1] = key end
end
return { counts, keys, read('cell-values', keys) }
