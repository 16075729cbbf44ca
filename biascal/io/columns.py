"""From features to the columns of an analysis: excluding, and summing to ranks and members."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from biascal.errors import InputError, listing
from biascal.io.features import FeatureTable
from biascal.io.labels import as_names, loose, nearest
from biascal.io.lineage import FAMILY, parse
from biascal.io.matching import MATCH_COLUMNS, Matcher, match_notices, match_table
from biascal.io.name_map import NameMap
from biascal.io.search import SAME_NAME, Search
from biascal.io.taxonomy import labels_at
from biascal.simplex import Array


def exclude_taxa(
    table: FeatureTable, names: Sequence[str] | None, members: Sequence[str] = ()
) -> tuple[FeatureTable, list[str]]:
    """The features and members that have none of these names, as their id or at any rank."""
    if not (names := as_names(names)):
        return table, list(members)
    search, keep, kept = Search(table), np.ones(len(table.features), bool), list(members)
    ids = search.by_id(names)
    for name in names:
        features = {ids[name]} if name in ids else search.called(name)
        named = [m for m in members if loose(name) in map(loose, (m, *parse(m).ranks))]
        if name in ids:  # a column called Bacillus is not every Bacillus
            named = [m for m in named if loose(name) == loose(m)]
        if not features and not named:
            known = [*table.features, *members, *(taxon.deepest for taxon in search.taxa)]
            raise InputError(
                f"--exclude: {table.name} has no taxon {name!r}. "
                f"The nearest names are {nearest(name, filter(None, known))}."
            )
        keep[list(features)] = False
        kept = [member for member in kept if member not in named]
    if not keep.any():
        raise InputError(f"--exclude leaves no taxon in {table.name}. Exclude fewer.")
    return table.keep(keep.tolist()), kept


def sum_to_members(
    table: FeatureTable,
    nominal: pd.DataFrame,
    saved: Sequence[str],
    rank: int | None,
    name_map: NameMap,
    spike_in: bool,
) -> tuple[FeatureTable, list[str], pd.DataFrame, pd.DataFrame]:
    """The table with notices, each feature's column, the controls' shares, and the matches."""
    labels = labels_at(table, rank)
    if len(emptied := nominal.index[~nominal.any(axis=1)]):
        raise InputError(f"--exclude leaves no member in {listing(emptied)}. Exclude fewer.")
    matches = pd.DataFrame(columns=MATCH_COLUMNS)
    if len(nominal) or saved:
        shares = _mean_shares(table, nominal.index[:0] if spike_in else nominal.index)
        matcher = Matcher(Search(table), labels, rank, name_map, shares)
        old, new = matcher.find(saved, may_lack=True), matcher.find(list(nominal.columns))
        columns = matcher.columns(new, old)
        nominal = nominal.T.groupby(columns, sort=False).sum().T
        _check_distinct(old, table.name)
        if lacking := [member for member in saved if not old[member]]:
            table = table.noting(
                f"No feature matches {listing(lacking)} of the saved calibration, so these have no "
                "reads. If they are there under other names, give --name-map."
            )
        found = {m: features for m, features in old.items() if m not in columns.values()}
        # A new control's member takes the saved column's features, so the efficiencies compare.
        found |= {m: old.get(columns[m]) or features for m, features in new.items()}
        columns = {member: member for member in saved} | columns
        matches = match_table(matcher.search, found, columns)
        taken = {at: columns[member] for member, features in found.items() for at in features}
        names = set(matches["taxon"])
        labels = [
            taken.get(at) or (f"{label} (other)" if label in names else label)
            for at, label in enumerate(labels)
        ]
        table = table.noting(*match_notices(matches), *_unused(name_map, list(found)))
        if (matches["evidence"] != SAME_NAME).any():
            table = table.noting(*_left_over(matcher.search, shares, set(taken)))
    return table, labels, nominal.div(nominal.sum(axis=1), axis=0), matches


def _mean_shares(table: FeatureTable, samples: pd.Index) -> Array:
    totals = table.totals
    chosen = pd.Index(table.samples).isin(samples) & (totals > 0)
    weights = np.zeros(len(totals))
    weights[chosen] = 1 / totals[chosen] / max(chosen.sum(), 1)
    return weights @ table.values


def _check_distinct(saved: dict[str, dict[int, str]], name: str) -> None:
    for features in filter(None, saved.values()):
        if len(same := [m for m in saved if saved[m].keys() == features.keys()]) > 1:
            raise InputError(
                f"{name}: cannot tell apart {listing(same)}, which the saved calibration does. "
                "Use the rank that it was made with, or give --name-map."
            )


def _unused(name_map: NameMap, members: list[str]) -> list[str]:
    used = {feature for member in members for feature in name_map.features_of(member)}
    idle = dict.fromkeys(member for member, _, feature in name_map.rows if feature not in used)
    notice = f"{name_map.name}: these are not members, and were ignored: {listing(idle)}."
    return [notice] if idle else []


def _left_over(search: Search, shares: Array, taken: set[int]) -> list[str]:
    """Classifiers often stop at a member's family, which then looks like a contaminant."""
    families = {search.taxa[at].ranks[FAMILY] for at in taken} | {""}
    return [
        f"{search.table.features[at][:80]!r} ({search.taxa[at].label()}) holds {shares[at]:.0%} of "
        "the controls and matches no member. If it is one, say so with --name-map."
        for at in np.flatnonzero(shares >= 0.02)
        if at not in taken and search.taxa[at].ranks[FAMILY] in families
    ]
