"""The one way results reach the disk: whole or not at all, with names kept as text."""

import hashlib
import json
import re
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from biascal.errors import InputError, listing

RECORD = "run.json"
_PACKAGES = ("biascal", "numpy", "scipy", "pandas", "matplotlib", "formulaic")
# What a spreadsheet would evaluate. A plain number, such as mOTUs' taxon -1, is harmless.
FORMULA_START = r"(?![+-]\d+(?:\.\d+)?$)(?=[=+\-@\t\r])"


def sha256(path: Path) -> str:
    """The hex digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
            rows = Table.from_pandas(table, preserve_index=False)
            csv.write_csv(rows, file, csv.WriteOptions(include_header=False))


@contextmanager
def results_folder(
    output: str | Path, command: str, arguments: Mapping[str, Any], inputs: Iterable[Any] = ()
) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `output` only if the block succeeds.

    Adds `run.json`, with the hash of each of `inputs` that is a file. Files that an earlier run
    of the same command wrote, and this one does not, are removed so that none is stale.
    """
    output = Path(output).absolute()
    home = next(folder for folder in (output, *output.parents) if folder.exists())
    if not home.is_dir():
        raise InputError(f"{home} is a file, so results cannot go there. Give -o a folder.")
    files = [Path(item) for item in inputs if isinstance(item, str | Path) and Path(item).is_file()]
    scratch = Path(tempfile.mkdtemp(prefix=".biascal-", dir=home))
    try:
        yield scratch
        names = sorted(p.relative_to(scratch).as_posix() for p in scratch.rglob("*") if p.is_file())
        record = {
            "command": command,
            "arguments": dict(arguments),
            "seed": arguments.get("seed"),
            "versions": {package: version(package) for package in _PACKAGES},
            "inputs": {str(file): sha256(file) for file in files},
            "outputs": names,
        }
        write_json(record, scratch / RECORD)
        _publish(scratch, output, [*names, RECORD], _earlier_outputs(output, command), files)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    def defuse(labels: Any) -> Any:
        return labels.astype(object).map(_defuse, na_action="ignore")

    table = table.copy(deep=False)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind in "fiu":
            continue
        column = table.iloc[:, position]
        if isinstance(dtype, pd.CategoricalDtype):
            labels = defuse(dtype.categories).to_numpy()
            table.isetitem(
                position, pd.api.extensions.take(labels, column.cat.codes, allow_fill=True)
            )
        else:
            table.isetitem(position, defuse(column))
    return table.set_axis(defuse(table.columns), axis="columns")


def _defuse(cell: Any) -> Any:
    if pd.api.types.is_bool(cell):
        return str(cell).lower()
    return "'" + cell if isinstance(cell, str) and re.match(FORMULA_START, cell) else cell


def _earlier_outputs(output: Path, command: str) -> list[str]:
    try:
        record = json.loads((output / RECORD).read_bytes())
        names = record["outputs"] if record["command"] == command else []
        return [name for name in names if output.resolve() in (output / name).resolve().parents]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _publish(
    scratch: Path, output: Path, names: list[str], earlier: list[str], inputs: list[Path]
) -> None:
    def is_input(name: str) -> bool:
        return (output / name).exists() and any((output / name).samefile(file) for file in inputs)

    clashes = [
        name
        for name in names
        if (output / name).is_dir()
        or (is_input(name) and sha256(output / name) != sha256(scratch / name))
    ]
    if clashes:
        raise InputError(
            f"Results would replace an input file or a folder in {output}: {listing(clashes)}. "
            "Give -o another folder."
        )
    for name in names:
        (output / name).parent.mkdir(parents=True, exist_ok=True)
    with _uninterrupted():
        for name in set(earlier) - set(names):
            if not is_input(name):
                (output / name).unlink(missing_ok=True)
        for name in names:
            (scratch / name).replace(output / name)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C for the instant in which old and new results stand side by side."""
    in_main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in signal.Signals if in_main and n.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
