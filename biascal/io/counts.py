"""The table of counts, from any source."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from biascal.errors import InputError, listing
from biascal.io.features import FeatureTable
from biascal.io.formats.detect import open_source
from biascal.io.formats.profilers import one_rank, read_profile
from biascal.io.formats.tables import Clues, read_table
from biascal.io.grid import Grid
from biascal.io.labels import locate
from biascal.io.numbers import are_wholes
from biascal.io.orientation import BY_LOOKS, ORIENTATIONS, samples_in_rows
from biascal.io.source import Source


def read_counts(
    source: Source, clues: Clues, table: str | None, rank: int | None, excluded: Sequence[str]
) -> FeatureTable:
    """The checked table, with `relative` settled. `rank` chooses among MetaPhlAn's rows.

    The `excluded` features stay in, but need not look like reads.
    """
    content = open_source(source, "counts", table)
    if isinstance(content, Grid):
        content = _from_grid(content, clues, table).noting(*content.notices)
    elif _is_transposed(content, clues):
        swapped = content.values.T, content.features, content.samples
        content = FeatureTable(content.name, content.format, *swapped, relative=content.relative)
        content = content.noting(f"{content.name}: was transposed, as its samples were taxa.")
    return _with_kind(one_rank(content.checked(), rank), excluded)


def _is_transposed(table: FeatureTable, clues: Clues) -> bool:
    """A sparse frame may run either way. BIOM may not, but is easily built the wrong way round."""
    is_frame = table.format == "DataFrame"
    if is_frame and clues.orientation:
        return clues.orientation == ORIENTATIONS[1]
    if table.lineages:
        return False
    evidence = samples_in_rows(table.samples, table.features, np.zeros((1, 1)), "", clues.known)
    return evidence < (0 if is_frame else -BY_LOOKS)


def _from_grid(grid: Grid, clues: Clues, label: str | None) -> FeatureTable:
    if profile := read_profile(grid, label, clues.decimal):
        return profile
    table, evidence = read_table(grid, clues)
    if not evidence:
        raise InputError(
            f"{grid.name}: nothing shows whether its rows ({listing(table.samples, 3)}) or its "
            f"columns ({listing(table.features, 3)}) are the samples. Give --orientation "
            "samples-in-rows or --orientation samples-in-columns."
        )
    return table


def _with_kind(table: FeatureTable, excluded: Sequence[str]) -> FeatureTable:
    """Reads are whole numbers that do not sum to 1 or 100 in every sample."""
    dropped = set(locate(excluded, table.features).values())
    kept = table.keep([feature not in dropped for feature in table.features])
    if table.relative or are_wholes(table.totals) or are_wholes(kept.totals):
        return replace(table, relative=True)
    if not kept.find(lambda values: values != np.rint(values))[0]:
        return table
    fractions, place = kept.find(lambda values: abs(values - np.rint(values)) > 1e-12 * values)
    if not fractions:  # shares multiplied back into reads carry rounding error
        return replace(table, values=np.rint(table.values))
    if fractions < kept.find(lambda values: values > 0)[0] / 2:
        raise InputError(
            f"{place} is not a whole number, though most others are. Correct or round it; if it "
            "is no taxon, drop it with --exclude."
        )
    return replace(table, relative=True).noting(
        f"{table.name}: its values are not whole numbers, so they count as shares, not reads."
    )
