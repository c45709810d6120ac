-- The cells with the given keys, or the highest in a range of keys.
local keys, range = unpack(given)
if range then keys = call('ZREVRANGEBYLEX', base .. 'cell-keys', unpack(range)) end
return { keys, read('cell-versions', keys), read('cells', keys) }
