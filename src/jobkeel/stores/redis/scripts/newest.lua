-- One page of candidates for a search, highest serial first.
local states, queue, name, worker, labels, below, limit = unpack(given)

local function size(keys)
  local total = 0
  for _, key in ipairs(keys) do total = total + call('ZCARD', base .. key) end
  return total
end

local sources = {}
for _, group in ipairs(call('SMEMBERS', base .. 'groups')) do
  local s, q, n, w = string.match(group, '^group:(.-)\31(.-)\31(.-)\31(.*)$')
  if states[s] and (queue or q) == q and (name or n) == n and (worker or w) == w then
    sources[#sources + 1] = group
  end
end
-- Either list holds every match, so the shorter one will do.
if labels and size(labels) < size(sources) then sources = labels end

local best, above = {}, '-'
for _, key in ipairs(sources) do
  local page, merged, i, j = call('ZREVRANGEBYLEX', base .. key, below, above, 'LIMIT', 0, limit), {}, 1, 1
  if #page > 0 then
    for n = 1, math.min(limit, #best + #page) do
      if not page[j] or (best[i] and best[i] > page[j]) then
        merged[n], i = best[i], i + 1
      else
        merged[n], j = page[j], j + 1
      end
    end
    best = merged
    if #best == limit then above = '(' .. best[limit] end
  end
end
local ids = ids_of(best)
return { read('stamps', ids), read('bodies', ids) }
