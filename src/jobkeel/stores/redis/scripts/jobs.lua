-- The jobs with the given ids, or those in a range of scores of a set of ids or of entries.
local ids, key, range, are_entries = unpack(given)
if key then ids = call('ZRANGEBYSCORE', base .. key, unpack(range)) end
return read_jobs(are_entries and ids_of(ids) or ids)
