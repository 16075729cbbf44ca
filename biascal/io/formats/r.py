"""R's .rds and .rda files: data frames, matrices and phyloseq objects."""

import warnings
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from biascal.errors import InputError
from biascal.io.features import FeatureTable
from biascal.io.formats.choice import Role, choose
from biascal.io.grid import Grid, grid_from_frame
from biascal.io.lineage import lineages_from_columns
from biascal.io.source import parsing


def read_r(data: bytes, name: str, role: Role, wanted: str | None) -> Grid | FeatureTable:
    """The table in an R file. A phyloseq object is preferred to loose tables beside it."""
    tables = _tables(data, name)
    whole = [key for key, table in tables.items() if isinstance(table, FeatureTable)]
    titles = whole if whole and not wanted and role != "nominal" else list(tables)
    table = tables[choose(titles, name, role, wanted)]
    return table if isinstance(table, FeatureTable) else grid_from_frame(table, name, "R table")


def _tables(data: bytes, name: str) -> dict[str, pd.DataFrame | FeatureTable]:
    import rdata

    with parsing(name, "an R data file"), warnings.catch_warnings(action="ignore"):
        parsed = rdata.parser.parse_data(data)
        _mark_matrices(parsed.object)
        classes: dict[Any, Any] = {
            **rdata.conversion.DEFAULT_CLASS_MAP,
            "sample_data": rdata.conversion.dataframe_constructor,
            "taxonomyTable": _matrix,
            "otu_table": _otu_table,
        }
        content = rdata.conversion.convert(parsed, classes, default_encoding="utf-8")
        objects = content if isinstance(content, dict) else {"object": content}
        tables = {str(key): _table(value, name) for key, value in objects.items()}
    return {key: table for key, table in tables.items() if table is not None}


def _mark_matrices(node: Any) -> None:
    """Class plain text matrices, such as DADA2's taxa, whose shape and names rdata would drop."""
    from rdata.conversion import convert_python_to_r_object
    from rdata.parser import RObjectType

    if node.info.type is RObjectType.LIST:
        for child in node.value:
            _mark_matrices(child)
    elif node.info.type is RObjectType.STR and node.attributes and not node.info.object:
        factor: Any = convert_python_to_r_object(pd.Categorical([]))
        marker = factor.attributes.value[1]  # its class attribute
        marker.value = (convert_python_to_r_object("taxonomyTable"), node.attributes)
        node.attributes, node.info = marker, replace(node.info, object=True)


def _matrix(values: Any, attributes: dict[str, Any]) -> pd.DataFrame | None:
    if len(attributes.get("dim", ())) != 2:
        return None
    names = attributes.get("dimnames") or (None, None)
    rows, columns = names.values() if isinstance(names, dict) else names
    return pd.DataFrame(np.asarray(values).reshape(attributes["dim"], order="F"), rows, columns)


def _otu_table(values: Any, attributes: dict[str, Any]) -> pd.DataFrame:
    frame = values.to_pandas()
    return frame.T if attributes["taxa_are_rows"][0] else frame


def _table(value: Any, name: str) -> pd.DataFrame | FeatureTable | None:
    if isinstance(value, SimpleNamespace) and hasattr(value, "otu_table"):
        return _phyloseq(value, name)
    if getattr(value, "ndim", 0) == 2 and hasattr(value, "to_pandas"):
        return value.to_pandas().rename_axis(index=None, columns=None)
    return value.rename(columns=str) if isinstance(value, pd.DataFrame) else None


def _phyloseq(parts: SimpleNamespace, name: str) -> FeatureTable:
    def as_text(slot: Any, ids: list[str]) -> pd.DataFrame | None:
        if not isinstance(slot, pd.DataFrame):
            return None
        grid = grid_from_frame(slot, name)
        text = grid.frame(range(1, len(grid.header))).set_axis(grid.column(0))
        return text.reindex(ids, fill_value="")

    counts = parts.otu_table
    if not isinstance(counts, pd.DataFrame):
        raise InputError(f"{name}: the phyloseq object has no otu_table. Save one that has.")
    samples, features = list(map(str, counts.index)), list(map(str, counts.columns))
    ranks = as_text(parts.tax_table, features)
    return FeatureTable(
        name,
        "phyloseq",
        counts.to_numpy(dtype=float),
        samples,
        features,
        lineages=None if ranks is None else lineages_from_columns(ranks),
        sheet=as_text(parts.sam_data, samples),
    )
