-- The next groups in order of name, and the size of each.
local start, limit = unpack(given)
local groups, sizes = call('ZRANGEBYLEX', base .. 'groups:all', start, '+', 'LIMIT', '0', limit), {}
for i = 1, #groups do sizes[i] = call('ZCARD', base .. groups[i]) end
return { groups, sizes }
