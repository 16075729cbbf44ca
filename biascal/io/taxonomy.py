"""Features' lineages: reading them, and naming features by them."""

import re
from dataclasses import replace

from biascal.errors import InputError, listing
from biascal.io.features import FeatureTable
from biascal.io.formats.detect import open_source
from biascal.io.formats.tables import first_column, lineages_in
from biascal.io.grid import Grid
from biascal.io.labels import LINEAGE_TEXT, check_unique, locate, loose
from biascal.io.lineage import RANKS, parse, rank_of_header
from biascal.io.source import Source


def open_taxonomy(source: Source) -> tuple[str, list[list[str]], list[str]]:
    """A taxonomy's name, the columns that may hold its feature ids, and its lineages."""
    content = open_source(source, "taxonomy")
    if isinstance(content, FeatureTable):
        return content.name, [content.features], content.names
    every = range(len(content.header))
    named = content.find("|(otu|asv|feature)(id)?|id|seq(uence)?")
    # The first column holds the ids, whatever its header, unless it is a rank and they come later.
    ids_later = bool(named) and rank_of_header(content.header[0]) is not None
    lineages = lineages_in(content, every if ids_later else every[1:]) or _only_column(content)
    if headerless := [cell for cell in content.header[1:] if re.fullmatch(LINEAGE_TEXT, cell)]:
        return content.name, [[content.header[0], *content.column(0)]], [headerless[0], *lineages]
    ids = named if ids_later else [first_column(content), 0, *named]
    return content.name, [content.column(at) for at in dict.fromkeys(ids)], lineages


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
    taxa = [parse(name) for name in table.names]
    if not any(taxon.ranks[rank] for taxon in taxa):
        raise InputError(
            f"{table.name}: no feature is named at the rank {RANKS[rank]} "
            f"({listing(table.names, 2)}). Give --taxonomy, or another --rank."
        )
    spelling: dict[str, str] = {}
    return [spelling.setdefault(loose(label), label) for label in (t.label(rank) for t in taxa)]


def _only_column(grid: Grid) -> list[str]:
    if len(grid.header) - first_column(grid) > 2 or grid.numeric[grid.codes[:, -1]].all():
        raise InputError(
            f"{grid.name}: has no lineages among its columns {listing(grid.header)}. Give feature "
            "ids first, then a column Taxon, or columns such as Family, Genus and Species."
        )
    return grid.column(len(grid.header) - 1)
