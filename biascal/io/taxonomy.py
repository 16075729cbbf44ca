"""Features' lineages: reading them, and naming features by them."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from biascal.errors import InputError, listing
from biascal.experiment import Features
from biascal.io.features import FeatureTable
from biascal.io.formats.detect import open_source
from biascal.io.formats.tables import first_column, lineages_in
from biascal.io.grid import Grid
from biascal.io.labels import LINEAGE_TEXT, check_unique, locate, loose
from biascal.io.lineage import parse
from biascal.io.ranks import RANK_HEADER, RANKS, prefixed
from biascal.io.source import Source


def open_taxonomy(source: Source) -> tuple[str, list[list[str]], list[str]]:
    """A taxonomy's name, the columns that may hold its feature ids, and its lineages."""
    content = open_source(source, "taxonomy")
    if isinstance(content, FeatureTable):
        return content.name, [content.features], content.names
    if any(re.fullmatch(LINEAGE_TEXT, cell) for cell in content.header[1:]):
        return _headerless(content)
    every = range(len(content.header))
    named = content.find("|(otu|asv|feature)(id)?|id|seq(uence)?")
    # The first column holds the ids, whatever its header, unless it is a rank and they come later.
    ids_later = bool(named) and 0 in content.find(RANK_HEADER)
    lineages = lineages_in(content, every if ids_later else every[1:]) or _only_column(content)
    ids = named if ids_later else [first_column(content), 0, *named]
    return content.name, [content.column(at) for at in dict.fromkeys(ids)], lineages


def _headerless(grid: Grid) -> tuple[str, list[list[str]], list[str]]:
    """SINTAX gives each lineage twice; the second stops where its confidence falls short."""
    if not grid.header[0]:  # an empty last cell was taken for a header that lacks its corner
        grid = replace(grid, header=[*grid.header[1:], ""])
    last = max(at for at, cell in enumerate(grid.header) if re.fullmatch(LINEAGE_TEXT, cell))
    is_sintax = len(grid.header) == 4 and grid.header[2] in ("+", "-")
    grid = grid.under_header(grid.header)
    ids = [re.sub(r";size=\d+;?$", "", id) for id in grid.column(0)]
    return grid.name, [ids, grid.column(0)], grid.column(3 if is_sintax else last)


def with_taxonomy(
    table: FeatureTable, name: str, columns: list[list[str]], lineages: list[str]
) -> FeatureTable:
    """The table with these lineages in place of its own."""
    found, ids = max(((locate(table.features, c), c) for c in columns), key=lambda f: len(f[0]))
    if not found:
        raise InputError(
            f"{name}: has none of the features of {table.name} ({listing(table.features, 2)}); "
            f"its ids are {listing(ids, 2)}. Give the taxonomy that was made from this table."
        )
    check_unique((id for id, _ in set(zip(ids, lineages, strict=True)) if id), "feature id", name)
    lineage = dict(zip(ids, lineages, strict=True))
    table = replace(
        table, lineages=[lineage[found[id]] if id in found else "" for id in table.features]
    )
    absent = [id for id in table.features if id not in found]
    return table.noting(f"{name} has no lineage for {listing(absent, 3)}.") if absent else table


def labels_at(table: FeatureTable, rank: int | None) -> list[str]:
    """Each feature's name at a rank; with no rank, its id."""
    if rank is None:
        return table.features
    taxa = {name: parse(name) for name in table.names}
    if not any(taxon.ranks[rank] for taxon in taxa.values()):
        remedy = "Give" if table.lineages else "Give --taxonomy, or"
        raise InputError(
            f"{table.name}: no feature is named at the rank {RANKS[rank]} "
            f"({listing(table.names, 2)}). {remedy} another --rank."
        )
    spelling: dict[str, str] = {}
    labels = {name: spelling.setdefault(loose(x := t.label(rank)), x) for name, t in taxa.items()}
    return [labels[name] for name in table.names]


def column_lineages(features: Features, taxa: pd.Index, rank: int | None) -> list[str]:
    """For each taxon, the lineage of its most abundant feature down to `rank`, or else its name."""
    order = np.argsort(features.reads.sum(axis=0), kind="stable")
    main = dict(zip(features.taxon[order].tolist(), order.tolist(), strict=True))
    lineages = [
        features.lineages[main[at]] if at in main else x for at, x in enumerate(taxa.tolist())
    ]
    if rank is None:
        return lineages
    below = ("",) * (len(RANKS) - rank - 1)
    return [prefixed(parse(lineage).ranks[: rank + 1] + below) for lineage in lineages]


def _only_column(grid: Grid) -> list[str]:
    if len(grid.header) - first_column(grid) > 2 or grid.count(~grid.numeric, 0)[-1] == 0:
        raise InputError(
            f"{grid.name}: has no lineages among its columns {listing(grid.header)}. Give feature "
            "ids first, then a column Taxon, or columns such as Family, Genus and Species."
        )
    return grid.column(len(grid.header) - 1)
