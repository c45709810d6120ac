-- Comes before every script. layout.py says what the keys hold.
local base, call, unpack = KEYS[1], redis.call, unpack
local given = cmsgpack.unpack(ARGV[1])
local SERIAL_WIDTH = 13
local PAGE = 2000 -- unpack fails at 8,000 values; an even number keeps pairs together

local function write(command, key, values)
  for first = 1, #values, PAGE do
    call(command, base .. key, unpack(values, first, math.min(first + PAGE - 1, #values)))
  end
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

local function forget_if_empty(register, key)
  if call('EXISTS', base .. key) == 0 then call('SREM', base .. register, key) end
end

-- A full server refuses a script at its first write, unless that write needs no memory.
local function go_on_when_full()
  call('HDEL', base .. 'stamps', '')
end
