"""A rectangle of text cells under a header: what CSV, worksheets and data frames all become."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from biascal.errors import InputError
from biascal.io.labels import ID, TOTAL, abridged, means
from biascal.io.results import FORMULA_START
from biascal.io.source import check_cells
from biascal.simplex import Array

_BLOCK = 500_000  # cells held as Python strings at one time
_PREAMBLE = 200  # rows searched for the header
_DEFUSED = re.compile(f"^'{FORMULA_START}")


@dataclass(frozen=True)
class Grid:
    """Cells as `codes` into `words`, so that a repeated value is stored and parsed once.

    Code 0 is the empty cell. `lines` are the rows' numbers in the file. `separator` is a clue to
    the decimal mark, and "," wherever numbers were stored as numbers.
    """

    name: str
    format: str
    header: list[str]
    codes: Array
    words: pa.Array
    lines: Array
    separator: str = ","
    notices: tuple[str, ...] = ()

    def text(self, codes: Array) -> list[str]:
        """The text of some cells."""
        words = self.words.take(np.ascontiguousarray(codes)).to_pylist()
        return [word if word.isascii() and word[:1] != "'" else _as_typed(word) for word in words]

    def column(self, position: int) -> list[str]:
        """One column's text."""
        return self.text(self.codes[:, position])

    def ids(self, position: int) -> list[str]:
        """The text of a column that must name every row."""
        if len(empty := np.flatnonzero(self.codes[:, position] == 0)):
            raise InputError(
                f"{self.name}, row {self.lines[empty[0]]}: has no id in column {position + 1}. "
                "Name the row, or remove it if it holds totals, units or a second header."
            )
        return self.column(position)

    def find(self, pattern: str) -> list[int]:
        """The columns whose header has this meaning."""
        return [at for at, header in enumerate(self.header) if means(pattern, header)]

    def keep_rows(self, keep: Array) -> "Grid":
        """The rows where `keep` is true."""
        return self if keep.all() else replace(self, codes=self.codes[keep], lines=self.lines[keep])

    def under_header(self, header: list[str]) -> "Grid":
        """For a file that has no header: what was taken for one becomes the first row."""
        first = np.arange(len(header), dtype=np.int32) + len(self.words)
        words = pa.concat_arrays([self.words, pa.array(self.header, self.words.type)])
        codes, lines = np.vstack([first, self.codes]), np.r_[self.lines[0] - 1, self.lines]
        return replace(self, header=header, codes=codes, words=words, lines=lines)

    def frame(self, columns: Iterable[int]) -> pd.DataFrame:
        """Some columns as a frame of text."""
        columns = list(columns)
        frame = pd.DataFrame({at: self.column(at) for at in columns}, index=range(len(self.codes)))
        return frame.set_axis([self.header[at] for at in columns], axis="columns")

    def place(self, row: int, column: int) -> str:
        """Where a cell is, for a message."""
        first, header = map(abridged, (self.text(self.codes[row, :1])[0], self.header[column]))
        line = "" if self.format == "DataFrame" else f"{self.lines[row]} "
        return f"{self.name}, row {line}({first!r}), column {header!r}"

    def words_like(self, pattern: str) -> Array:
        """Which words match a pattern in full, in any letter case."""
        found = pc.match_substring_regex(self.words, f"^(?:{pattern})$", ignore_case=True)
        return found.to_numpy(zero_copy_only=False)

    @cached_property
    def numeric(self) -> Array:
        """Which words look like a number, in any convention."""
        return self.words_like(r"[+\-\x{2212}]?[.,]?\p{Nd}[\p{Nd}.,'\x{2019}\pZ]*(e[+-]?\d+)?%?")


def _as_typed(word: str) -> str:
    """With plain spaces and composed accents, and less the apostrophe that defuses a formula."""
    return _DEFUSED.sub("", re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", word)))


def grid_from_rows(
    rows: Iterable[tuple[int, Sequence[str]]], name: str, format: str, separator: str = ","
) -> Grid:
    """Find the table in numbered rows of text, among titles, comments, empty cells and totals."""
    blocks, lines, lengths, total = [], [], [], 0
    cells: list[str] = []
    for line, row in rows:
        if any(row):
            cells += row
            lines.append(line)
            lengths.append(len(row))
        check_cells(total := total + len(row), name)
        if len(cells) > _BLOCK:
            blocks.append(_encode(pa.array(cells, pa.large_string())))
            cells = []
    blocks.append(_encode(pa.array(cells, pa.large_string())))
    width = max(lengths, default=1)
    check_cells(len(lengths) * width, name)
    flat, words = _join(blocks)
    if min(lengths, default=0) == width:
        codes = flat.reshape(-1, width)
    else:
        codes = np.zeros((len(lengths), width), np.int32)
        codes[np.arange(width) < np.array(lengths, int)[:, None]] = flat
    del flat
    grid = Grid(name, format, [], codes, words, np.array(lines, int), separator)
    fence = grid.words_like("```.*")[codes[:, 0]]
    short = grid.lines[np.array(lengths) < width]
    return _tidy(_take_header(grid.keep_rows(codes.any(axis=1) & ~fence), short))


def grid_from_frame(frame: pd.DataFrame, name: str, format: str = "DataFrame") -> Grid:
    """A frame's index, then its columns."""
    check_cells(frame.size, name)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    columns = [*levels, *(column for _, column in frame.items())]
    flat, words = _join([_encode_column(column) for column in columns])
    labels = [*frame.index.names, *frame.columns]
    header = ["" if label is None else str(label).strip() for label in labels]
    codes = flat.reshape(len(columns), len(frame)).T
    return _tidy(Grid(name, format, header, codes, words, np.arange(1, len(frame) + 1)))


def _encode_column(column: pd.Series | pd.Index) -> tuple[Array, pa.Array]:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    if values.dtype.kind in "fiu":
        words = pa.array(np.asarray(values), from_pandas=True).cast(pa.large_string()).fill_null("")
    else:
        words = pa.array(["" if pd.isna(v) else str(v) for v in values], pa.large_string())
    return codes.astype(np.int32), _trim(words)


def _encode(cells: pa.Array) -> tuple[Array, pa.Array]:
    encoded = cells.dictionary_encode()
    codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
    return codes, _trim(encoded.dictionary)


def _trim(words: pa.Array) -> pa.Array:
    return pc.utf8_trim(words, " \t\r\n\xa0\u202f\u200b\ufeff\u3000")


def _join(blocks: list[tuple[Array, pa.Array]]) -> tuple[Array, pa.Array]:
    """The blocks' codes into one array of words. Empties `blocks`, to free their memory."""
    flat = np.empty(sum(len(codes) for codes, _ in blocks), np.int32)
    cell, word = 0, 1
    for codes, words in blocks:
        filled = pc.binary_length(words).to_numpy() > 0
        flat[cell : cell + len(codes)] = (np.arange(word, word + len(words)) * filled)[codes]
        cell, word = cell + len(codes), word + len(words)
    words = pa.concat_arrays([pa.array([""], pa.large_string()), *(words for _, words in blocks)])
    blocks.clear()
    return flat, words


def _take_header(grid: Grid, short_lines: Array) -> Grid:
    if not len(grid.codes):
        raise InputError(f"{grid.name}: is empty. Export the table again.")
    at = _header_row(grid)
    header, body = grid.text(grid.codes[at]), grid.codes[at + 1 :]
    one_short = header[0] and not header[-1] and len(body) and body[:, -1].all()
    if one_short and all(header[:-1]) and not means(ID, header[0]):
        # R's write.table gives the row names no header. A spreadsheet then pads the line, which
        # looks like ids in an unnamed last column.
        ids_last = grid.numeric[body[:, 0]].all() and not grid.numeric[body[:, -1]].any()
        if grid.lines[at] in short_lines or not ids_last:
            header = ["", *header[:-1]]
    return replace(grid, header=header, codes=body, lines=grid.lines[at + 1 :])


def _header_row(grid: Grid) -> int:
    """The first row that is as full as the body, and is neither a comment nor an export detail."""
    top = grid.codes[:_PREAMBLE]
    filled = (top > 0).sum(axis=1)
    first = grid.text(top[:, 0])
    remark = [
        (bool(re.match(r"#+\s", cell)) and not means(ID, cell)) or cell.endswith(":")
        for cell in first
    ]
    usual = filled[~np.array(remark) & (filled > 1)]
    needed = np.quantile(usual[len(usual) // 2 :], 0.5, method="lower") if len(usual) else 1
    numbers = grid.numeric[top].sum(axis=1)
    for at in range(len(top)):
        below = min(at + 1, len(top) - 1)
        lacks_corner = top[at, 0] == 0 or (filled[at] > 1 and numbers[below] >= filled[at])
        if remark[at] or filled[at] + lacks_corner < needed:
            continue
        # A row of data is no header just because the header leaves several columns unnamed.
        amounts = grid.numeric[top[at, 1:]]
        is_data = top[at, 0] and not means(ID, first[at]) and numbers[at] >= max(numbers[below], 2)
        if at and is_data and not remark[at - 1] and (top[at - 1, 1:][amounts] > 0).mean() > 0.5:
            return at - 1
        # Group names and export details can be as wide as the table, but its header follows them.
        follows = means(ID, first[below]) and first[below][-1] != "#" and not numbers[below]
        if below == at or not follows or (means(ID, first[at]) and filled[at] >= filled[below]):
            return at
    return 0


def _tidy(grid: Grid) -> Grid:
    """Drop empty columns, and the rows that hold no data."""
    grid = _without_empty_columns(grid)
    if len(grid.header) and len(grid.codes):
        comment = grid.words_like(r"#(\D.*)?")[grid.codes[:, 0]]
        if not grid.words_like("#q2:.*")[grid.codes[:, 0]].any():  # there, every # is a comment
            comment[comment] = ~grid.numeric[grid.codes[comment, 1:]].any(axis=1)
        grid = _without_empty_columns(_without_margins(grid.keep_rows(~comment)))
    if not grid.codes.size:
        raise InputError(f"{grid.name}: has no rows below its header. Export the table again.")
    return grid


def _without_empty_columns(grid: Grid) -> Grid:
    used = grid.codes.any(axis=0) | np.array([bool(header) for header in grid.header])
    header = [header for header, keep in zip(grid.header, used, strict=True) if keep]
    return grid if used.all() else replace(grid, header=header, codes=grid.codes[:, used])


def _without_margins(grid: Grid) -> Grid:
    """Units may stand below the header, totals at either end, and notes after a gap."""
    if len(grid.codes) < 2:
        return grid
    reasons, first, last = {}, 0, len(grid.codes) - 1
    if not grid.codes[0, 0] and not grid.numeric[grid.codes[0]].any() and grid.codes[1:, 0].all():
        reasons[0], first = "units", 1
    gaps = np.flatnonzero(np.diff(grid.lines) > 1) + 1
    has_values = np.count_nonzero(grid.codes[:, 1:], axis=1) > 0
    if has_values.sum() in gaps and has_values[: has_values.sum()].all():
        reasons |= dict.fromkeys(range(has_values.sum(), last + 1), "a note")
        last = has_values.sum() - 1
    for row in (first, last) if first < last else ():
        label = grid.codes[row][~grid.numeric[grid.codes[row]] & (grid.codes[row] > 0)]
        if len(label) and means(TOTAL, grid.text(label[:1])[0]):
            reasons[row] = "totals"
    notices = tuple(
        f"{grid.name}: row {grid.lines[row]} holds {reason}, and was left out."
        for row, reason in reasons.items()
    )
    kept = grid.keep_rows(~np.isin(np.arange(len(grid.codes)), list(reasons)))
    return replace(kept, notices=notices)
