"""The one way results reach the disk: whole or not at all, with names kept as text."""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from biascal.errors import InputError
from biascal.io.publish import earlier_runs, publish, sha256
from biascal.io.source import files_of

_PACKAGES = ("biascal", "numpy", "scipy", "pandas", "matplotlib", "formulaic")
# What a spreadsheet would evaluate. A plain number, such as mOTUs' taxon -1, is harmless.
FORMULA_START = r"(?![+-]\d+(?:\.\d+)?$)(?=[=+\-@\t\r])"
_FORMULA = re.compile(FORMULA_START)


def write_json(content: Any, path: Path) -> None:
    """Write strict JSON, in UTF-8."""
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False, default=str)
    path.write_text(text + "\n", encoding="utf-8")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table's columns (not its index), with truth values as `true` and `false`.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    _as_text(table).to_csv(path, index=False, lineterminator="\n")


def write_large_csv(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """`write_csv` for a table that comes in parts: ten times as fast, with all text quoted."""
    from pyarrow import Table, csv

    with path.open("wb") as file:
        for number, part in enumerate(parts):
            table = _as_text(part)
            if number == 0:
                file.write(table.head(0).to_csv(index=False, lineterminator="\n").encode())
            rows = Table.from_pandas(table, preserve_index=False, nthreads=1)
            csv.write_csv(rows, file, csv.WriteOptions(include_header=False))


def write_wide_csv(
    table: csr_array,
    rows: Iterable[str],
    columns: Iterable[str],
    path: Path,
    index: str = "sample",
    elsewhere: str = "0",
) -> None:
    """Write a sparse table with its zeros, in time that follows the stored cells.

    `rows` go into a first column called `index`. A stored NaN is an empty cell, and a cell that
    is not stored is written as `elsewhere`.
    """
    import pyarrow

    table, filler = table if table.has_sorted_indices else table.sorted_indices(), f",{elsewhere}"
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(map(_quoted, [index, *columns])) + "\n")
        for name, start, end in zip(rows, table.indptr[:-1], table.indptr[1:], strict=True):
            *gaps, last = (
                np.diff(np.r_[-1, table.indices[start:end], table.shape[1]]) - 1
            ).tolist()
            numbers = pyarrow.array(table.data[start:end], from_pandas=True).cast("string")
            cells = zip(gaps, numbers.fill_null("").to_pylist(), strict=True)
            text = "".join([f"{filler * gap},{number}" for gap, number in cells])
            file.write(f"{_quoted(name)}{text}{filler * last}\n")


@contextmanager
def results_folder(
    output: str | Path, command: str, arguments: Mapping[str, Any], inputs: Iterable[Any] = ()
) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `output` only if the block succeeds.

    Adds `run.json`, with the hash of each result and of each of `inputs` that is a file; give
    the counts first. `io.publish` says what becomes of the files that were there.

    Raises
    ------
    InputError
        If a result would replace a file that biascal did not write.
    """
    output = Path(output).absolute()
    home = next(folder for folder in (output, *output.parents) if folder.exists())
    if not home.is_dir():
        raise InputError(f"{home} is a file, so results cannot go there. Choose a folder.")
    earlier_runs(output)  # refuses another program's record before any work
    paths = [path for item in inputs for path in files_of(item) or [item]]
    files = [Path(item) for item in paths if isinstance(item, str | Path) and Path(item).is_file()]
    record = {
        "command": command,
        "arguments": {name: _plain(value) for name, value in arguments.items()},
        "seed": _plain(arguments.get("seed")),
        "versions": {package: version(package) for package in _PACKAGES},
        "inputs": {str(file): sha256(file) for file in files},
    }
    scratch = Path(tempfile.mkdtemp(prefix=".biascal-", dir=home))
    try:
        (new := scratch / "new").mkdir()
        yield new
        if note := publish(new, output, record, files):
            print(f"note: {note}", file=sys.stderr)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _plain(value: Any) -> Any:
    """As JSON can hold it. A table is named by its type, so that no data go into the record."""

    def text(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        return str(item) if isinstance(item, Path) else f"<{type(item).__name__}>"

    return json.loads(json.dumps(value, default=text), parse_constant=str)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    table = table.copy(deep=False)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "fiu":
            codes, labels = pd.factorize(table.iloc[:, position])
            places, texts = pd.factorize(pd.Index([_defuse(x) for x in labels.tolist()], dtype=str))
            table.isetitem(position, pd.Categorical.from_codes(np.r_[places, -1][codes], texts))
    return table.set_axis([_defuse(name) for name in table.columns], axis="columns")


def _defuse(cell: Any) -> str:
    if isinstance(cell, str):
        return "'" + cell if _FORMULA.match(cell) else cell
    return str(cell).lower() if pd.api.types.is_bool(cell) else str(cell)


def _quoted(cell: Any) -> str:
    return '"' + _defuse(cell).replace('"', '""') + '"'
