-- The jobs with the given ids, or those in a range of a sorted set of ids or of entries.
local ids, command, key, range, are_entries = unpack(given)
if command then ids = call(command, base .. key, unpack(range)) end
if are_entries then ids = ids_of(ids) end
return { read('stamps', ids), read('bodies', ids) }
