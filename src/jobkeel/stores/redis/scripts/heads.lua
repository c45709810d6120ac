-- The first entries and ranks of the given lanes, or of the ready lanes in a range of names.
local last, lanes, range = unpack(given)
if range then lanes = call('ZRANGEBYLEX', base .. 'ready-lanes', unpack(range)) end
local heads = {}
for i, lane in ipairs(lanes) do
  heads[i] = { lane, call('ZRANGE', base .. lane, '0', last, 'WITHSCORES') }
end
return heads
