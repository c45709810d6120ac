-- Comes before every script. layout.py says what the keys hold.
local base, call, unpack = KEYS[1], redis.call, unpack
local given = cmsgpack.unpack(ARGV[1])
local SERIAL_WIDTH = 13
local PAGE = 2000 -- unpack fails at 8,000 values; an even number keeps pairs together

-- Run a command on the values from `start` to `stop`, and return the sum of its replies.
local function write(command, key, values, start, stop)
  local count, size = 0, stop or #values
  for first = start or 1, size, PAGE do
    local last = first + PAGE - 1
    count = count + call(command, base .. key, unpack(values, first, last < size and last or size))
  end
  return count
end

local function read(hash, fields)
  if #fields <= PAGE then
    return #fields == 0 and {} or call('HMGET', base .. hash, unpack(fields))
  end
  local values = {}
  for first = 1, #fields, PAGE do
    local page = call('HMGET', base .. hash, unpack(fields, first, math.min(first + PAGE - 1, #fields)))
    for i = 1, #page do values[first + i - 1] = page[i] end
  end
  return values
end

local function ids_of(entries)
  local ids, sub = {}, string.sub
  for i = 1, #entries do ids[i] = sub(entries[i], SERIAL_WIDTH + 1) end
  return ids
end

local function read_jobs(ids)
  return { read('job-stamps', ids), read('job-bodies', ids) }
end

-- The registers that list a group, besides the register of all groups.
local function narrow_registers(group)
  local name, worker = string.match(group, '^[^\31]*\31[^\31]*\31([^\31]*)\31(.*)$')
  return { 'groups:name:' .. name, worker ~= '' and 'groups:worker:' .. worker or nil }
end

local function register_key(register, key)
  if call('ZADD', base .. register, '0', key) == 1 and register == 'groups:all' then
    for _, narrow in ipairs(narrow_registers(key)) do call('ZADD', base .. narrow, '0', key) end
  end
end

local function unregister_if_empty(register, key)
  if call('EXISTS', base .. key) == 1 then return end
  call('ZREM', base .. register, key)
  if register == 'groups:all' then
    for _, narrow in ipairs(narrow_registers(key)) do call('ZREM', base .. narrow, key) end
  end
end

-- A full server refuses a script only at its first write, and only if that write needs memory.
-- So a script that begins by deleting nothing may then write whatever it likes.
local function go_on_when_full()
  call('HDEL', base .. 'job-stamps', '')
end

-- The hash in which a snapshot keeps the old values of another hash. snapshot.py explains.
local function kept(snapshot, hash)
  return 'snapshot:' .. snapshot .. ':' .. hash
end

local function end_snapshot(snapshot)
  call('ZREM', base .. 'snapshots', snapshot)
  for _, hash in ipairs({ 'job-stamps', 'job-bodies', 'cell-stamps', 'cell-values' }) do
    call('UNLINK', base .. kept(snapshot, hash))
  end
end

-- The snapshots that are being read. It ends those whose readers have stopped.
local function open_snapshots()
  local open = {}
  if call('EXISTS', base .. 'snapshots') == 0 then return open end
  local found = call('ZRANGE', base .. 'snapshots', '0', '-1', 'WITHSCORES')
  for i = 1, #found, 2 do
    local is_over = tonumber(found[i + 1]) < tonumber(call('TIME')[1])
    if is_over then end_snapshot(found[i]) else open[#open + 1] = found[i] end
  end
  return open
end

local function keep_old_values(snapshots, hash, fields)
  for _, snapshot in ipairs(snapshots) do
    local key = base .. kept(snapshot, hash)
    for _, field in ipairs(fields) do
      if call('HEXISTS', key, field) == 0 then
        call('HSET', key, field, call('HGET', base .. hash, field) or '')
      end
    end
  end
end
