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
from biascal.io.numbers import read_numbers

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
    clades = set(table.features)
    # With semicolons, a short lineage is usually an unresolved call; only a full tree is nested.
    piped, listed = ([c.rpartition(m)[0] in clades for c in clades if m in c] for m in "|;")
    if not any(piped) and not (len(listed) >= SPECIES and all(listed)):
        return table
    depths = [depth(clade) for clade in table.features]
    ranks = {at for at in depths if at is not None and at <= SPECIES}
    rank = max(ranks, default=SPECIES) if rank is None else rank
    if rank not in ranks:
        raise InputError(
            f"{table.name}: lists clades together with their parts, and has no rows marked as "
            f"{RANKS[rank]}. Give another --rank, or keep the rows of one rank."
        )
    unclassified = [
        at is None and not {"|", ";"} & set(c) for at, c in zip(depths, table.features, strict=True)
    ]
    kept = table.keep([at == rank or rest for at, rest in zip(depths, unclassified, strict=True)])
    return replace(kept, format="MetaPhlAn").noting(
        f"{table.name} lists every rank; only its {RANKS[rank]} rows were read."
    )


def _by_column(
    grid: Grid, format: str, ids: int, columns: Sequence[int], decimal: str | None
) -> FeatureTable:
    """Features in rows and samples in `columns`. A sample with no name takes the file's."""
    values, _ = read_numbers(grid, list(columns), decimal)
    stem = Path(grid.name.removesuffix(".gz")).stem
    samples = [
        stem if means(_NO_SAMPLE_NAME, grid.header[at]) else grid.header[at] for at in columns
    ]
    return FeatureTable(grid.name, format, values.T, samples, grid.column(ids))


def _mothur_shared(grid: Grid, label: str | None, decimal: str | None) -> FeatureTable:
    """A .shared file repeats its samples for each OTU cut-off, or label."""
    labels = grid.column(0)
    label = choose(list(dict.fromkeys(labels)), grid.name, "counts", label)
    grid = grid.keep_rows(np.array(labels) == label)
    declared = int(read_numbers(grid, [2])[0].max())
    if declared > len(grid.header) - 3:
        raise InputError(f"{grid.name}: has fewer columns than numOtus says. Export it again.")
    values, _ = read_numbers(grid, list(range(3, 3 + declared)), decimal)
    features = grid.header[3 : 3 + declared]
    return FeatureTable(grid.name, "mothur shared", values, grid.column(1), features)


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
