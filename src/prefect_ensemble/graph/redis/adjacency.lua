-- Lists of neighbours from one page, whole or sampled. storage.py describes the page.
-- ARGV: the nodes, counted from the page's first; the number of nodes in the page; k, or -1 for
-- whole lists; k draws for each node; 1 if edge ids are wanted.
-- Returns the nodes' degrees, neighbours and edge ids, each packed; nil if the page is missing.
local page, nodes, draws = KEYS[1], ARGV[1], ARGV[4]
local page_nodes, k, with_edge_ids = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[5] == '1'

local size = redis.call('STRLEN', page)
if size == 0 then return nil end
local neighbours_at = page_nodes + 1
local edge_ids_at = neighbours_at + (size / 4 - neighbours_at) / 2

local function words(first, count)
  -- Redis would format these numbers as doubles, which takes longer than the command itself.
  local from, to = string.format('%d', 4 * first), string.format('%d', 4 * (first + count) - 1)
  return redis.call('GETRANGE', page, from, to)
end

local degrees, neighbours, edge_ids = {}, {}, {}

local function emit(first, count)
  neighbours[#neighbours + 1] = words(neighbours_at + first, count)
  if with_edge_ids then edge_ids[#edge_ids + 1] = words(edge_ids_at + first, count) end
end

-- Floyd's algorithm, with the arithmetic of ../sampling.py: change neither without the other.
local function choose_places(length, first_draw)
  local places, taken = {}, {}
  for step = 0, k - 1 do
    local spare = length - k + step
    local place = math.floor(struct.unpack('<d', draws, 8 * (first_draw + step) + 1) * (spare + 1))
    if taken[place] then place = spare end
    taken[place], places[step + 1] = true, place
  end
  table.sort(places)
  return places
end

for i = 0, #nodes / 4 - 1 do
  local start, stop = struct.unpack('<I4I4', words(struct.unpack('<I4', nodes, 4 * i + 1), 2))
  local degree = stop - start
  degrees[i + 1] = struct.pack('<I4', degree)
  if k >= 0 and degree > k then
    for _, place in ipairs(choose_places(degree, i * k)) do emit(start + place, 1) end
  elseif degree > 0 then
    emit(start, degree)
  end
end
return {table.concat(degrees), table.concat(neighbours), table.concat(edge_ids)}
