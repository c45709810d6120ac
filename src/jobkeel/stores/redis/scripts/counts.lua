local counts = {}
for i, group in ipairs(call('SMEMBERS', base .. 'groups')) do
  counts[i] = { group, call('ZCARD', base .. group) }
end
return counts
