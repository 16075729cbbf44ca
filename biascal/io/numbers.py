"""Numbers as people write them: 1,234 or 1 234, 12,5 or 12.5, 12%."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from biascal.errors import InputError
from biascal.io.grid import Grid
from biascal.io.labels import NO_NUMBER
from biascal.simplex import Array

_MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, the thousands mark


def sums_to(totals: Array, whole: float) -> Array:
    """Which totals are this whole, allowing for rounded parts."""
    return np.abs(totals - whole) <= 0.02001 * whole


def is_whole(totals: Array) -> Array:
    """Which totals are 1 or 100."""
    return sums_to(totals, 1) | sums_to(totals, 100)


def are_wholes(totals: Array) -> bool:
    """Whether all totals but the empty ones are 1, or all are 100."""
    totals = totals[totals > 0]
    return len(totals) > 0 and any(sums_to(totals, whole).all() for whole in (1, 100))


def read_numbers(
    grid: Grid, columns: Sequence[int], decimal: str | None = None, *, optional: bool = False
) -> tuple[Array, bool]:
    """Some columns as floats, and whether they were written with percent signs.

    All cells follow one convention. `decimal` settles it only where they fit both.
    With `optional`, empty cells and NA become NaN instead of an error.
    """
    if decimal not in (None, *_MARKS):
        raise InputError(f"--decimal must be point or comma; got {decimal!r}.")
    adjacent = len(columns) and list(columns) == list(range(columns[0], columns[-1] + 1))
    codes = grid.codes[:, slice(columns[0], columns[-1] + 1) if adjacent else columns]
    used = np.zeros(len(grid.words), bool)
    used[codes] = True
    if optional:
        used &= ~grid.words_like(NO_NUMBER)
    words = _plain(grid.words.filter(used))
    readings = {}
    for style in _MARKS:
        readings[style] = np.full(len(used), np.nan)
        readings[style][used] = _parse(words, style)
    faults = {style: used & ~np.isfinite(values) for style, values in readings.items()}
    fitting = [style for style in _MARKS if not faults[style].any()]
    if not fitting:
        raise _not_a_number(grid, columns, min(faults.values(), key=np.count_nonzero)[codes])
    style = fitting[0]
    if len(fitting) == 2 and (differs := used & (readings["point"] != readings["comma"])).any():
        style = decimal or _settle(grid, columns, readings, differs)
    values = readings[style][codes]
    percent = grid.words_like(".*%") & used
    if percent.any():
        _check_percent(grid, columns, values, percent[codes])
    return values, bool(percent.any())


def _plain(words: pa.Array) -> pa.Array:
    if pc.all(pc.string_is_ascii(words)).as_py() is not False:
        return words
    signs = str.maketrans("\u2212\u2019", "-'")
    plain = [unicodedata.normalize("NFKC", word).translate(signs) for word in words.to_pylist()]
    return pa.array(plain, words.type)


def _parse(words: pa.Array, style: str) -> Array:
    mark, thousands = _MARKS[style]
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)"
    number = rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)? ?%?$"
    valid = pc.match_substring_regex(words, number)
    digits = words if valid.false_count == 0 else words.filter(valid)
    if pc.any(pc.match_substring_regex(digits, f"[{thousands} '%]")).as_py():
        digits = pc.replace_substring_regex(digits, f"[{thousands} '%]", "")
    if mark != ".":
        digits = pc.replace_substring(digits, mark, ".")
    values = np.full(len(words), np.nan)
    values[valid.to_numpy(zero_copy_only=False)] = digits.cast(pa.float64()).to_numpy()
    return values


def _settle(grid: Grid, columns: Sequence[int], readings: dict[str, Array], differs: Array) -> str:
    """Every marked number looks like 1.234: is that one and a bit, or over a thousand?"""
    codes = grid.codes[:, columns]
    row, column = np.argwhere(differs[codes])[0]
    example = grid.text(codes[row, column : column + 1])[0]
    as_fraction, as_thousands = ("point", "comma") if "." in example else ("comma", "point")
    values = np.nan_to_num(readings[as_fraction][codes])
    if example.endswith("%") or are_wholes(values.sum(axis=0)) or are_wholes(values.sum(axis=1)):
        return as_fraction
    unmarked = values[~differs[codes]]
    # Among counts, 1.200 beside 560 may have been pasted as text from a European spreadsheet.
    pasted = "." in example and grid.format in ("CSV", "xlsx") and values.shape[1] > 1
    if grid.separator == "," and not (pasted and unmarked.max(initial=0) < 1000):
        return "point"
    usual = "comma" if grid.separator == ";" else "point"
    if as_thousands == usual and 0 < unmarked.max(initial=0) < 1000:
        return usual
    if as_fraction == usual and values.shape[1] == 1 and not unmarked.any():
        return usual
    raise InputError(
        f"{grid.place(row, columns[column])}: {example!r} is ambiguous, as its mark may separate "
        f"decimals or thousands. Give --decimal {as_fraction} if it is a fraction, or "
        f"--decimal {as_thousands} if it is a whole number."
    )


def _check_percent(grid: Grid, columns: Sequence[int], values: Array, signed: Array) -> None:
    unsigned = ~signed & (values > 0)
    if unsigned.any() and not any(sums_to(values.sum(axis), 100).all() for axis in (0, 1)):
        row, column = np.argwhere(min(signed, unsigned, key=np.count_nonzero))[0]
        raise InputError(
            f"{grid.place(row, columns[column])}: percentages are mixed with plain numbers. "
            "Write every value in the same unit."
        )


def _not_a_number(grid: Grid, columns: Sequence[int], faulty: Array) -> InputError:
    row, column = np.argwhere(faulty)[0]
    code = grid.codes[row, columns[column]]
    word, place = grid.words[code].as_py(), grid.place(row, columns[column])
    if word and len(columns) > 1 and not grid.numeric[grid.codes[row, columns]].any():
        cause = f"{word[:60]!r} is not a number. Remove rows of units, notes or second headers"
    elif grid.words_like(NO_NUMBER)[code]:
        cause = f"the value is missing ({word!r}). Write 0 for none"
        if row == len(faulty) - 1 and not grid.codes[row, columns[column] :].any():
            cause += "; if the file is truncated, copy it again"
        elif faulty[:, column].all():
            cause += ", or remove the column"
    elif grid.numeric[code]:
        cause = f"{word!r} does not fit the other numbers. Use one decimal mark throughout"
    else:
        cause = f"{word[:60]!r} is not a number. Correct the cell"
    others = f" In all, {faulty.sum():,} cells are affected." if faulty.sum() > 1 else ""
    return InputError(f"{place}: {cause}.{others}")
