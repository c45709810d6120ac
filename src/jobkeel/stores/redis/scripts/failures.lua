-- The largest groups of failures, or the one that is named: each name, and then its count.
local limit, group = unpack(given)
local counts = base .. 'failure-counts'
if not group then return call('ZREVRANGE', counts, '0', limit - 1, 'WITHSCORES') end
local count = call('ZSCORE', counts, group)
return count and { group, count } or {}
