-- One page of candidates for a search, highest serial first. They come from the sets of a label,
-- or from the groups in some ranges of a register. If those are more than `most` groups, the
-- reply is the ranges that are left and the best entries so far, to be sent again.
local labels, register, ranges, most, below, limit, best, fragments = unpack(given)

local function size(keys)
  local total = 0
  for _, key in ipairs(keys) do total = total + call('ZCARD', base .. key) end
  return total
end

local function take_groups()
  local groups = {}
  while #ranges > 0 and #groups < most do
    local range = ranges[1]
    local page = call('ZRANGEBYLEX', base .. register, range[1], range[2], 'LIMIT', '0', most - #groups)
    for _, group in ipairs(page) do groups[#groups + 1] = group end
    if #groups < most then table.remove(ranges, 1) else range[1] = '(' .. groups[most] end
  end
  return groups
end

-- The label's sets hold every match, and so do the groups. So take whichever is less to read.
local function labels_or_groups()
  if #ranges == 0 then return labels end
  local labelled, count = size(labels), 0
  for _, range in ipairs(ranges) do count = count + call('ZLEXCOUNT', base .. register, unpack(range)) end
  local groups = count < math.min(labelled, most) and take_groups()
  ranges = {}
  return groups and size(groups) < labelled and groups or labels
end

local sources = labels and labels_or_groups() or take_groups()

-- Serials are compared as numbers, which is much quicker than comparing entries.
local entry_of, serials, floor, above = {}, {}, -1, '-'

local function serial_of(entry) return tonumber(string.sub(entry, 1, SERIAL_WIDTH)) end

local function with_a_fragment(entries)
  if #fragments == 0 then return entries end
  local kept, find, lower = {}, string.find, string.lower
  for i, body in ipairs(read('job-bodies', ids_of(entries))) do
    for j = 1, #fragments do
      local fragment = fragments[j]
      if find(fragment[2] and lower(body) or body, fragment[1], 1, true) then
        kept[#kept + 1] = entries[i]
        break
      end
    end
  end
  return kept
end

-- A search by content keeps few of its candidates. So it takes a whole span of serials from every
-- source, which needs no merge, and sorts only those that it keeps.
local function sift()
  local top, left = 0, {}
  for _, key in ipairs(sources) do
    local entry = call('ZREVRANGEBYLEX', base .. key, below, '-', 'LIMIT', '0', '1')[1]
    if entry then top, left[#left + 1] = math.max(top, serial_of(entry)), base .. key end
  end
  local function start(span) return string.format('[%013.0f', math.max(0, top + 1 - span)) end
  local function count(span)
    local total = 0
    for _, key in ipairs(left) do total = total + call('ZLEXCOUNT', key, start(span), below) end
    return total
  end
  local span, entries = limit, {}
  while span <= top and count(4 * span) <= limit do span = 4 * span end
  for _, key in ipairs(left) do
    for _, entry in ipairs(call('ZRANGEBYLEX', key, start(span), below)) do entries[#entries + 1] = entry end
  end
  local kept = with_a_fragment(entries)
  table.sort(kept, function(a, b) return serial_of(a) > serial_of(b) end)
  return { {}, span < top and top + 1 - span, read_jobs(ids_of(kept)) }
end

if #fragments > 0 and #ranges == 0 and #best == 0 then return sift() end

local function add(entry)
  local serial = serial_of(entry)
  if not entry_of[serial] then entry_of[serial], serials[#serials + 1] = entry, -serial end
  return serial
end

-- Keep the highest `limit` serials. They are negated, so that the default order puts them first.
local function trim()
  table.sort(serials)
  for i = #serials, limit + 1, -1 do serials[i] = nil end
  if #serials == limit then floor, above = -serials[limit], '[' .. entry_of[-serials[limit]] end
end

for _, entry in ipairs(best) do add(entry) end
trim()

-- Only the sources whose newest entries are the highest can add to the page. So read just that
-- entry of each, and then more from those sources.
local source_of, heads = {}, {}
for _, key in ipairs(sources) do
  local entry = call('ZREVRANGEBYLEX', base .. key, below, above, 'LIMIT', '0', '1')[1]
  if entry then
    local serial = add(entry)
    source_of[serial], heads[#heads + 1] = key, -serial
  end
end
table.sort(heads)
trim()
for _, head in ipairs(heads) do
  if -head < floor then break end
  local page = call('ZREVRANGEBYLEX', base .. source_of[-head], below, above, 'LIMIT', '0', limit)
  for i = 2, #page do add(page[i]) end
  if #serials >= 2 * limit or (floor < 0 and #serials >= limit) then trim() end
end
trim()

best = {}
for i, serial in ipairs(serials) do best[i] = entry_of[-serial] end
if #ranges > 0 then return { ranges, best } end
return { ranges, #best == limit and floor, read_jobs(ids_of(with_a_fragment(best))) }
