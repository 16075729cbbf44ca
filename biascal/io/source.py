"""Getting a file's bytes, within stated limits."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, TypeAlias

from biascal.errors import InputError

Source: TypeAlias = Any  # a path, a DataFrame, a Series or a biom.Table

MAX_BYTES = 2**30
MAX_CELLS = 100_000_000
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def check_bytes(size: int, name: str) -> None:
    """Refuse a file that unpacks to more than `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(
            f"{name}: unpacks to more than the limit of {MAX_BYTES / 2**30:g} GiB. "
            "Save it as HDF5 BIOM, which leaves out zeros, or split the samples."
        )


def check_cells(cells: int, name: str) -> None:
    """Refuse a table that stores more than `MAX_CELLS` values."""
    if cells > MAX_CELLS:
        raise InputError(
            f"{name}: holds more than the limit of {MAX_CELLS:,} cells. "
            "Save it as sparse BIOM, whose zeros do not count, or split the samples."
        )


@contextmanager
def parsing(name: str, expected: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one clear error."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{name}: cannot be read as {expected} ({str(error)[:200] or type(error).__name__}). "
            "It may be truncated or damaged: copy or export it again."
        ) from error


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzip, bzip2 or xz."""
    name = str(path)
    try:
        check_bytes(path.stat().st_size, name)
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Give the path of a readable file.") from None
    for magic, unpacker in _UNPACKERS.items():
        if data.startswith(magic):
            with parsing(name, "a compressed file"), unpacker(BytesIO(data)) as stream:
                size = 0
                while block := stream.read(2**22):  # measured before any of it is kept
                    check_bytes(size := size + len(block), name)
                stream.seek(0)
                return stream.read(size)
    return data
