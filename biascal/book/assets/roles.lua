-- Pandoc's Typst writer drops classes. Hand each to the function of that name in book.typst.
local function wrapped(opening, blocks)
  return { pandoc.RawBlock("typst", opening .. "["), pandoc.Div(blocks), pandoc.RawBlock("typst", "]") }
end

local function raw(text)
  return pandoc.RawBlock("typst", text)
end

function Div(div)
  local class, label = div.classes[1], div.identifier
  local blocks
  if class == "cell" or class == "table" then
    return nil
  elseif class == "equation" then
    blocks = { raw("#numbered(["), div.content[1], raw("], ["), div.content[2], raw("])") }
  else
    blocks = wrapped("#(role." .. class .. ")", div.content)
  end
  if label ~= "" then
    table.insert(blocks, raw("<" .. label .. ">"))
  end
  return blocks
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
