-- The earliest due cells that have one of the prefixes. Kinds that cannot have one are not read.
local moment, limit, prefixes = unpack(given)

local function starts(text, prefix) return string.sub(text, 1, #prefix) == prefix end

local function is_wanted(key)
  for _, prefix in ipairs(prefixes) do
    if starts(key, prefix) then return true end
  end
end

local function may_hold_wanted(kind)
  for _, prefix in ipairs(prefixes) do
    if starts(kind, prefix) then return true end
    if starts(prefix, kind) and (kind ~= '' or not string.find(prefix, ':', 1, true)) then return true end
  end
end

local found = {}
for _, set in ipairs(call('ZRANGE', base .. 'due-sets', '0', '-1')) do
  if may_hold_wanted(string.sub(set, #'dues:' + 1)) then
    local due, room = call('ZCOUNT', base .. set, '-inf', moment), limit
    local first, step = 0, math.min(limit, PAGE)
    while first < due and room > 0 do
      local page = call('ZRANGE', base .. set, first, math.min(first + step, due) - 1, 'WITHSCORES')
      for i = 1, #page, 2 do
        if room > 0 and is_wanted(page[i]) then
          found[#found + 1], room = { tonumber(page[i + 1]), #found, page[i] }, room - 1
        end
      end
      first, step = first + step, PAGE
    end
  end
end

table.sort(found, function(a, b) return a[1] < b[1] or (a[1] == b[1] and a[2] < b[2]) end)
local keys = {}
for i = 1, math.min(limit, #found) do keys[i] = found[i][3] end
return { keys, read('cell-values', keys) }
