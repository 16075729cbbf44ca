"""BIOM 1.0 (JSON), BIOM 2 (HDF5) and `biom.Table`."""

import json
import re
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from biascal.io.features import FeatureTable
from biascal.io.labels import LINEAGE, means
from biascal.io.lineage import lineages_from_columns
from biascal.io.source import check_bytes, check_cells, parsing

Metadata = Sequence[Mapping[str, Any] | None] | None


def read_hdf5(data: bytes, name: str) -> FeatureTable:
    """A BIOM 2 file."""
    import biom
    import h5py

    def check_size(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):  # compressed, so it may be far larger than the file
            check_cells(item.size or 0, name)
            check_bytes(item.nbytes, name)

    with parsing(name, "a BIOM table"), h5py.File(BytesIO(data)) as file:
        file.visititems(check_size)
        return from_biom(biom.Table.from_hdf5(file), name, "BIOM HDF5")


def from_biom(table: Any, name: str, format: str = "biom.Table") -> FeatureTable:
    """A table of the biom-format package."""
    from scipy.sparse import csc_array

    return _table(
        name,
        format,
        csc_array(table.matrix_data.T),
        (table.ids("sample"), table.metadata(axis="sample")),
        (table.ids("observation"), table.metadata(axis="observation")),
    )


def read_json(data: bytes, name: str) -> FeatureTable:
    """A BIOM 1.0 file. Its numbers bypass Python's lists, which take ten times the memory."""
    from scipy.sparse import csc_array

    with parsing(name, "a BIOM table"):
        matrix = re.search(rb'"data"\s*:\s*(\[\s*(?:\[[-+\d\s,.eE\[\]]*)?\])', data)
        if matrix is None:
            raise ValueError("it has no matrix of numbers called 'data'")
        content = json.loads(data[: matrix.start(1)] + b"[]" + data[matrix.end(1) :])
        features, samples = (
            ([item["id"] for item in items], [item.get("metadata") for item in items])
            for items in (content["rows"], content["columns"])
        )
        if content["matrix_type"] not in ("sparse", "dense"):
            raise ValueError("its matrix_type is neither 'sparse' nor 'dense'")
        sparse = content["matrix_type"] == "sparse"
        check_cells(data.count(b"[" if sparse else b",", *matrix.span(1)), name)
        text = matrix[1].translate(bytes.maketrans(b"[],", b"   ")).strip()
        numbers = np.fromstring(text, sep=" ")
        shape = (len(samples[0]), len(features[0]))
        if list(shape[::-1]) != content["shape"]:
            raise ValueError("its shape does not fit its ids")
        if sparse:
            feature, sample, amount = numbers.reshape(-1, 3).T
            values = csc_array((amount, (sample.astype(int), feature.astype(int))), shape)
        else:
            values = numbers.reshape(shape[::-1]).T
        return _table(name, "BIOM JSON", values, samples, features)


def _table(
    name: str,
    format: str,
    values: Any,
    samples: tuple[Sequence[Any], Metadata],
    features: tuple[Sequence[Any], Metadata],
) -> FeatureTable:
    sample_ids, feature_ids = ([str(id).strip() for id in ids] for ids, _ in (samples, features))
    sheet, about = _metadata(samples[1]), _metadata(features[1])
    lineage = [key for key in about if means(LINEAGE, key)]
    return FeatureTable(
        name,
        format,
        values,
        sample_ids,
        feature_ids,
        lineages=about[lineage[0]].tolist() if lineage else lineages_from_columns(about),
        sheet=None if sheet.empty else sheet.set_axis(sample_ids),
    )


def _metadata(items: Metadata) -> pd.DataFrame:
    def text(value: Any) -> str:
        if isinstance(value, list | tuple | np.ndarray):
            return ";".join(map(text, value))
        return "" if value is None else value.decode() if isinstance(value, bytes) else str(value)

    rows = [{key: text(value) for key, value in (item or {}).items()} for item in items or ()]
    return pd.DataFrame(rows).fillna("")
