-- Rows of equal size from one page, end to end; nil if the page is missing.
-- ARGV: the rows, counted from the page's first; the bytes in a row.
local page, wanted, row_bytes = KEYS[1], ARGV[1], tonumber(ARGV[2])
if redis.call('EXISTS', page) == 0 then return nil end

local rows = {}
for i = 0, #wanted / 4 - 1 do
  local start = struct.unpack('<I4', wanted, 4 * i + 1) * row_bytes
  rows[i + 1] = redis.call('GETRANGE', page, start, start + row_bytes - 1)
end
return table.concat(rows)
