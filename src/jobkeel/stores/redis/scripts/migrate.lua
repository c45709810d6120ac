-- One piece of the migration from format 1. It returns 'more', or 'finished' if this was the last
-- piece, or 'none' if another process has finished. Each piece takes what it converts out of the
-- old keys, so any process can go on where another died.
local format = unpack(given)
local MOST_BYTES = 2 ^ 20

local function old(key) return base .. 'migrating:' .. key end

-- Release 0.1 checks the format only when it connects. But each of its scripts that writes begins
-- by using one of these keys, and fails there once that key is a string.
local function shut_out_old_processes()
  local new_names = { stamps = base .. 'job-stamps', bodies = base .. 'job-bodies' }
  for _, key in ipairs({ 'stamps', 'bodies', 'cells', 'cell-versions', 'cell-dues', 'lanes', 'groups' }) do
    if call('EXISTS', base .. key) == 1 then call('RENAME', base .. key, new_names[key] or old(key)) end
    call('SET', base .. key, 'This key stops jobkeel 0.1 from changing the store.')
  end
end

local function move_register(from, to)
  local keys = call('SPOP', old(from), PAGE)
  for _, key in ipairs(keys) do register_key(to, key) end
  return #keys > 0
end

local function save_cell(key, version, text)
  call('HSET', base .. 'cell-stamps', key, version)
  call('HSET', base .. 'cell-values', key, version .. ' ' .. text)
end

-- Format 1 stored each byte above 127 as the two bytes of its Latin-1 character in UTF-8.
local function move_cells()
  local bytes, room = {}, MOST_BYTES
  for n = 128, 255 do bytes[string.char(192 + math.floor(n / 64), 128 + n % 64)] = string.char(n) end
  local start = call('GET', base .. 'migrating')
  local keys = call('ZRANGEBYLEX', base .. 'cell-keys', start, '+', 'LIMIT', '0', PAGE / 2)
  for _, key in ipairs(keys) do
    local text = call('HGET', old('cells'), key)
    if string.find(text, '\194', 1, true) or string.find(text, '\195', 1, true) then
      text = string.gsub(text, '[\194\195].', bytes) -- far slower than the two searches
    end
    save_cell(key, call('HGET', old('cell-versions'), key), text)
    local due = call('ZSCORE', old('cell-dues'), key)
    if due then
      local set = 'dues:' .. (string.match(key, '^[^:]*:') or '')
      call('ZADD', base .. set, due, key)
      register_key('due-sets', set)
    end
    call('HDEL', old('cells'), key)
    start, room = '(' .. key, room - #text
    if room <= 0 then break end
  end
  call('SET', base .. 'migrating', start)
  return #keys > 0
end

local has_begun = tonumber(call('GET', base .. 'format')) >= format
if has_begun and call('EXISTS', base .. 'migrating') == 0 then return 'none' end
go_on_when_full()
if not has_begun then
  shut_out_old_processes()
  call('MSET', base .. 'format', format, base .. 'migrating', '-')
  return 'more'
end
if move_register('lanes', 'ready-lanes') or move_register('groups', 'groups:all') or move_cells() then
  return 'more'
end

-- This cell makes the first process that uses the store convert what the jobs and cells hold.
if call('EXISTS', base .. 'job-stamps', base .. 'cell-stamps') > 0 then
  save_cell('upgrade', '1', ' [{}]')
  call('ZADD', base .. 'cell-keys', '0', 'upgrade')
end
call('UNLINK', base .. 'migrating', old('cell-versions'), old('cell-dues'))
return 'finished'
