"""CSV, TSV and their relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from io import BytesIO, TextIOWrapper
from itertools import islice

import charset_normalizer

from biascal.errors import InputError
from biascal.io.grid import Grid, grid_from_rows
from biascal.io.source import MAX_BYTES, parsing

_FORMATS = {"\t": "TSV", ";": "CSV (semicolons)", ",": "CSV", " ": "space-separated text"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LONGEST_HEADER = 2**26


def read_text(data: bytes, name: str) -> Grid:
    """The table in a text file."""
    if len(data) > _LONGEST_HEADER and not re.search(b"[\r\n]", data[:_LONGEST_HEADER]):
        raise InputError(f"{name}: its first line is past the limit of 64 MiB. Check the file.")
    decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=100).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{name}: is not a table in a known format. Export it as CSV or BIOM.")
    stream = TextIOWrapper(BytesIO(str(decoded).encode()), encoding="utf-8", newline="")
    del decoded
    csv.field_size_limit(MAX_BYTES)  # mOTUs lists every input file in one comment
    with parsing(name, "a text table"):
        separator = _separator(list(islice(stream, 60)), name)
        stream.seek(0)
        return grid_from_rows(_rows(stream, separator, name), name, _FORMATS[separator], separator)


def _separator(lines: list[str], name: str) -> str:
    """The mark that cuts most lines alike, with numbers to break a tie.

    General dialect sniffers take the semicolons of lineages for the separator.
    """
    lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    if not lines:
        raise InputError(f"{name}: is empty. Export the table again.")
    if re.match(r"[>@<]|version https://git-lfs", lines[0]) and not re.search("[\t;,]", lines[0]):
        raise InputError(f"{name}: starts with {lines[0][:30]!r}, so is no table. Check the path.")
    if sum("\t" in line.strip() for line in lines) > len(lines) / 2:
        return "\t"

    def score(mark: str) -> tuple[int, int]:
        rows = [row for row in csv.reader(lines, delimiter=mark) if len(row) > 1]
        if mark == ";" and all(re.match(r"\s*\w+__", row[1]) for row in rows):
            return 0, 0
        numbers = sum(bool(re.fullmatch(r"[\d.,% ]+", cell)) for row in rows[-3:] for cell in row)
        return max(Counter(map(len, rows)).values(), default=0), min(numbers, len(rows[-3:]))

    scores = {mark: score(mark) for mark in "\t;,"}
    best = max(scores, key=scores.__getitem__)
    return " " if not scores[best][0] and score(" ")[1] else best


def _rows(stream: TextIOWrapper, separator: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    line, width = 1, 2
    for row in reader:
        if reader.line_num > line and any(
            "\n" in cell and cell.count(separator) >= 2 * max(width - 1, 1) for cell in row
        ):
            raise InputError(f"{name}, row {line}: a quotation mark is never closed. Remove it.")
        if not (line == 1 and row and row[0].startswith("sep=")):
            yield line, row
        line, width = reader.line_num + 1, len(row)
