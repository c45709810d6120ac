local moment, limit, prefix = unpack(given)
local due, keys = call('ZCOUNT', base .. 'cell-dues', '-inf', moment), {}
local step = prefix == '' and math.min(limit, PAGE) or PAGE
local first = 0
while first < due and #keys < limit do
  for _, key in ipairs(call('ZRANGE', base .. 'cell-dues', first, math.min(first + step, due) - 1)) do
    if #keys < limit and string.sub(key, 1, #prefix) == prefix then keys[#keys + 1] = key end
  end
  first = first + step
end
return { keys, read('cell-versions', keys), read('cells', keys) }
