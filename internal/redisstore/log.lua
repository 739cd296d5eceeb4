-- One vendor's log: see replicated.Log. Times are microseconds, and travel as text.
-- The head says which entries the list should hold. If either key was evicted,
-- both are lost, and the nodes restore them.
local head, list = KEYS[1], KEYS[2]
local op, now = ARGV[1], tonumber(ARGV[2])
local FORMAT = 1
local MIN_GROWTH = 1024 * 1024 -- bytes of entries that are never worth a snapshot
local PAGE = 512 * 1024 -- bytes of entries in one reply, and then one more entry at most
local MIN_AGE = 5000000 -- between two snapshots

local function text(number)
  return string.format('%.0f', number)
end

if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end

local stored = redis.call('HMGET', head, 'format', 'era', 'born', 'first', 'next', 'last', 'mark', 'grown', 'size', 'asked', 'at')
local format, era = tonumber(stored[1]), stored[2]
if format and format > FORMAT then
  return redis.error_reply('NEWER ' .. format)
end
for i = 3, 11 do
  if format and not tonumber(stored[i]) then
    return redis.error_reply('DAMAGED a field of the head is not a number')
  end
end
local born, first, next, last, mark, grown, size, asked, at = unpack(stored, 3)
first, next, last, mark = tonumber(first), tonumber(next), tonumber(last), tonumber(mark)
local whole = format and redis.call('LLEN', list) == next - first

-- holds reports whether the cursor in ARGV is a place in this log.
local function holds()
  local place = tonumber(ARGV[4])
  if not whole or ARGV[3] ~= era or place < first or place > next then
    return false
  end
  return place == first or string.match(redis.call('LINDEX', list, place - first - 1), '^%d+') == ARGV[5]
end

-- page returns the entries from a place on, until they fill a page.
local function page(place)
  local entries, bytes = {}, 0
  while place + #entries < next and bytes < PAGE do
    local from = place + #entries - first
    for _, entry in ipairs(redis.call('LRANGE', list, from, from + 63)) do
      if bytes < PAGE then
        entries[#entries + 1], bytes = entry, bytes + #entry
      end
    end
  end
  return entries
end

-- reply describes a page that ends at a place.
local function reply(place, note, entries)
  local stamp = text(last)
  if place < next then
    stamp = string.match(entries[#entries], '^%d+') or '0'
  end
  return {era, text(place), stamp, born, note, place < next and 'more' or '', text(last), entries}
end

if op == 'append' or op == 'read' then
  if not holds() then
    return redis.error_reply('DIVERGED')
  end
  local entries = page(tonumber(ARGV[4]))
  if op == 'read' or ARGV[4] + #entries < next then
    return reply(ARGV[4] + #entries, '', entries)
  end
  last, next, grown = math.max(now, last), next + 1, grown + #ARGV[6]
  local overgrown = grown > math.max(MIN_GROWTH, tonumber(size)) and last - asked >= MIN_AGE
  redis.call('RPUSH', list, text(last) .. ' ' .. ARGV[6])
  redis.call('HSET', head, 'next', text(next), 'last', text(last), 'grown', text(grown), 'asked', overgrown and text(last) or asked)
  return reply(next, overgrown and 'overgrown' or '', entries)
end

if op == 'compact' then
  if holds() and tonumber(ARGV[4]) >= mark then
    -- The entries since the snapshot before stay, for the nodes that have yet to read them.
    redis.call('HSET', head, 'snapshot', ARGV[6], 'size', ARGV[7] or #ARGV[6], 'at', ARGV[5], 'first', text(mark), 'mark', ARGV[4], 'grown', 0)
    if ARGV[7] then -- A snapshot of this size follows in the same transaction.
      redis.call('HDEL', head, 'snapshot')
    end
    redis.call('LTRIM', list, mark - first, -1)
  end
  return {}
end

if not whole then
  era, born, first, next, last, mark, at = ARGV[3], text(now), 0, 0, 0, 0, 0
  redis.call('DEL', head, list)
  redis.call('HSET', head, 'format', FORMAT, 'era', era, 'born', born, 'first', 0, 'next', 0, 'last', 0, 'mark', 0,
    'grown', 0, 'size', 0, 'asked', 0, 'at', 0, 'snapshot', '')
end

if op == 'restore' then
  local newerBy, seen = tonumber(ARGV[5]) - tonumber(at), ARGV[7] == era
  if newerBy < 0 or newerBy == 0 and not seen then
    return redis.error_reply('DIVERGED')
  end
  redis.call('HSET', head, 'era', ARGV[3], 'snapshot', ARGV[6], 'size', #ARGV[6], 'at', ARGV[5])
  return {}
end

local entries = page(mark)
return reply(mark + #entries, redis.call('HGET', head, 'snapshot'), entries)
