"""The text tables of mothur, Bracken, MetaPhlAn and mOTUs, each known by its header."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from biascal.errors import InputError
from biascal.io.features import FeatureTable
from biascal.io.formats.choice import choose
from biascal.io.grid import Grid
from biascal.io.labels import ABOUT_FEATURES, bare, means
from biascal.io.lineage import RANKS, SPECIES, depth
from biascal.io.numbers import are_wholes, read_numbers

_NO_SAMPLE_NAME = r"unnamedsample|relativeabundance|metaphlan\d?analysis|newestreads"


def read_profile(grid: Grid, label: str | None, decimal: str | None) -> FeatureTable | None:
    """The table, if one of these programs wrote it."""
    keys = [bare(header) for header in grid.header]
    if keys[:2] == ["label", "group"] and re.fullmatch("num(otu|asv|phylo)s", "".join(keys[2:3])):
        return _mothur_shared(grid, label, decimal)
    if keys[:2] == ["representativesequence", "total"]:
        return _by_column(grid, "mothur count table", 0, range(2, len(keys)), decimal)
    if {"name", "taxonomyid", "taxonomylvl"} <= set(keys):
        return _bracken(grid, keys, decimal)
    if keys[0] == "cladename" and "relativeabundance" in keys:
        table = _by_column(grid, "MetaPhlAn", 0, [keys.index("relativeabundance")], decimal)
        return replace(table, relative=True)
    if re.fullmatch(r"sampleid metaphlan\d?analysis", " ".join(keys)):
        return replace(_by_column(grid, "MetaPhlAn", 0, [1], decimal), relative=True)
    if "consensustaxonomy" in keys[:2] and grid.header[0].startswith("#"):
        return _motus(grid, keys.index("consensustaxonomy"), decimal)
    if keys[3::2] in (["u", "unclassified"], ["r", "root"]):
        raise InputError(
            f"{grid.name}: is a Kraken report, whose ranks overlap. Run Bracken on it."
        )
    return None


def one_rank(table: FeatureTable, rank: int | None) -> FeatureTable:
    """Of a MetaPhlAn-style table, which lists clades and also their parts, one rank's rows."""
    depths = np.array([depth(clade) for clade in table.features], float)
    ranks = {int(at) for at in depths[depths <= SPECIES]}
    unclassified = np.isnan(depths) & [not re.search("[|;]", c) for c in table.features]
    rows = {at: (depths == at) | unclassified for at in ranks}
    # Ranks that each make up the whole sample overlap, even if their names do not show it.
    totals = (table.values @ np.where(rows[at], 1.0, 0.0) for at in ranks)
    wholes = 0 if are_wholes(table.totals) else sum(map(are_wholes, totals))
    if wholes < 2 and not _lists_parents(set(table.features)):
        return table
    # Where the wanted rank's rows were filtered out, a lower rank's can still be summed to it.
    read = max(ranks, default=None) if rank is None else min(ranks - set(range(rank)), default=None)
    if read is None:
        raise InputError(
            f"{table.name}: lists clades together with their parts, and has no rows marked as "
            f"{RANKS[SPECIES if rank is None else rank]}. Give another --rank, or keep the rows "
            "of one rank."
        )
    return replace(table.keep(rows[read].tolist()), format="MetaPhlAn").noting(
        f"{table.name} lists several ranks; only its {RANKS[read]} rows were read."
    )


def _lists_parents(clades: set[str]) -> bool:
    """With semicolons, a short lineage is usually an unresolved call, unless the tree is full."""
    piped, listed = ([c.rpartition(m)[0] in clades for c in clades if m in c] for m in "|;")
    return any(piped) or (len(listed) >= SPECIES and all(listed))


def _by_column(
    grid: Grid, format: str, ids: int, columns: Sequence[int], decimal: str | None
) -> FeatureTable:
    """Features in rows and samples in `columns`. A sample with no name takes the file's."""
    values, _ = read_numbers(grid, list(columns), decimal)
    stem = Path(grid.name.removesuffix(".gz")).stem
    samples = [
        stem if means(_NO_SAMPLE_NAME, grid.header[at]) else grid.header[at] for at in columns
    ]
    return FeatureTable(grid.name, format, values.T, samples, grid.ids(ids))


def _mothur_shared(grid: Grid, label: str | None, decimal: str | None) -> FeatureTable:
    """A .shared file repeats its samples for each OTU cut-off, or label."""
    labels = grid.ids(0)
    label = choose(list(dict.fromkeys(labels)), grid.name, "counts", label)
    grid = grid.keep_rows(np.array(labels) == label)
    declared = int(read_numbers(grid, [2])[0].max())
    if declared > len(grid.header) - 3:
        raise InputError(f"{grid.name}: has fewer columns than numOtus says. Export it again.")
    values, _ = read_numbers(grid, list(range(3, 3 + declared)), decimal)
    features = grid.header[3 : 3 + declared]
    return FeatureTable(grid.name, "mothur shared", values, grid.ids(1), features)


def _bracken(grid: Grid, keys: list[str], decimal: str | None) -> FeatureTable | None:
    if len(levels := set(grid.column(keys.index("taxonomylvl")))) > 1:
        raise InputError(
            f"{grid.name}: mixes the ranks {', '.join(sorted(levels))}, whose reads would be "
            "counted twice. Keep the rows of one taxonomy_lvl."
        )
    if "newestreads" in keys:
        if grid.find("sample(id|name)?"):
            return None  # several outputs stacked into a long table
        return _by_column(grid, "Bracken", keys.index("name"), [keys.index("newestreads")], decimal)
    columns = [at for at, header in enumerate(grid.header) if header.lower().endswith("_num")]
    if not columns:
        return None
    table = _by_column(grid, "Bracken combined", keys.index("name"), columns, decimal)
    samples = [re.sub(r"(?i)(\.bracken\w*)?(\.txt|\.tsv)?_num$", "", id) for id in table.samples]
    return replace(table, samples=samples)


def _motus(grid: Grid, taxonomy: int, decimal: str | None) -> FeatureTable:
    about = grid.find(ABOUT_FEATURES)
    columns = [at for at in range(taxonomy + 1, len(grid.header)) if at not in about]
    table = _by_column(grid, "mOTUs", 0, columns, decimal)
    return replace(table, lineages=grid.column(taxonomy)) if taxonomy else table
