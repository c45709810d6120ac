-- From format 1. The cell has the first process that uses the store convert its data.
local format = unpack(given)
if tonumber(call('GET', base .. 'format')) >= format then return end
go_on_when_full()
call('HSET', base .. 'cell-versions', 'upgrade', '1')
call('HSET', base .. 'cells', 'upgrade', ' [{}]')
call('ZADD', base .. 'cell-keys', 0, 'upgrade')
call('SET', base .. 'format', format)
