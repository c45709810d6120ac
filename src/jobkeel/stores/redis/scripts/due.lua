local moment, limit, prefixes = unpack(given)

local function is_wanted(key)
  for _, prefix in ipairs(prefixes) do
    if string.sub(key, 1, #prefix) == prefix then return true end
  end
end

local due, keys = call('ZCOUNT', base .. 'cell-dues', '-inf', moment), {}
local first, step = 0, math.min(limit, PAGE)
while first < due and #keys < limit do
  for _, key in ipairs(call('ZRANGE', base .. 'cell-dues', first, math.min(first + step, due) - 1)) do
    if #keys < limit and is_wanted(key) then keys[#keys + 1] = key end
  end
  first, step = first + step, PAGE
end
return { keys, read('cell-versions', keys), read('cells', keys) }
