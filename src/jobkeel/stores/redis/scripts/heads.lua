local depth, lanes = unpack(given)
local heads = {}
for i, lane in ipairs(lanes or call('SMEMBERS', base .. 'lanes')) do
  heads[i] = { lane, call('ZRANGE', base .. lane, 0, depth - 1, 'WITHSCORES') }
end
return heads
