-- Pandoc's Typst writer drops classes. Hand each to the function of that name in book.typst.
local function wrapped(opening, blocks)
  return { pandoc.RawBlock("typst", opening .. "["), pandoc.Div(blocks), pandoc.RawBlock("typst", "]") }
end

function Div(div)
  local class = div.classes[1]
  if class ~= "cell" and class ~= "claims" then
    return wrapped("#(role." .. class .. ")", div.content)
  end
end

-- A figure stays on the page of its caption.
function Para(para)
  if #para.content == 1 and para.content[1].t == "Image" then
    return wrapped("#block(sticky: true, width: 100%)", { para })
  end
end

-- A block is as wide as its content, which undoes the centring that the writer gives a table.
function Table(tbl)
  return wrapped("#block", { tbl })
end
