"""Giving each member of the controls one column, summed from the features that match it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from biascal.errors import InputError, listing
from biascal.io.labels import loose, nearest
from biascal.io.lineage import GENUS, SPECIES, parse
from biascal.io.name_map import NameMap
from biascal.io.search import GENUS_ONLY, LENT, MAPPED, SAME_NAME, Found, Search
from biascal.simplex import Array

MATCH_COLUMNS = ["member", "taxon", "feature", "lineage", "evidence"]


@dataclass(frozen=True)
class Matcher:
    """`labels` are the features' names at `rank`.

    `in_controls` is each feature's mean share of the controls, or zero where that says nothing
    about the members. It never makes a match, but can show one to be doubtful.
    """

    search: Search
    labels: list[str]
    rank: int | None
    name_map: NameMap
    in_controls: Array

    def find(self, members: Sequence[str], may_lack: bool = False) -> dict[str, Found]:
        """Each member's features. Two members have the same features or none in common.

        A table without the controls `may_lack` members, but one that has none is named otherwise.
        """
        mapped = {m: self._mapped(m) for m in members if self.name_map.features_of(m)}
        found = {m: {at: SAME_NAME} for m, at in self.search.by_id(members).items()} | mapped
        taken = set().union(*found.values())
        whole_genus = self.rank is not None and self.rank <= GENUS
        for member in (m for m in members if m not in found):
            calls = self.search.by_taxon(member, whole_genus)
            found[member] = {at: why for at, why in calls.items() if whole_genus or at not in taken}
        given_away = set().union(*mapped.values())
        for member in (m for m in members if m not in mapped):
            widened = self._widened(found[member])
            found[member] = {at: widened[at] for at in widened.keys() - given_away}
        found = {member: dict(sorted(found[member].items())) for member in members}
        self._settle_shared(found, whole_genus)
        if not (may_lack and any(found.values())):
            self._refuse_unmatched([m for m in members if not found[m] and m not in mapped])
        self._refuse_outweighed(found)
        return found

    def columns(self, found: dict[str, Found], saved: dict[str, Found]) -> dict[str, str]:
        """The column of each member. A saved calibration's columns keep their names."""
        pools = defaultdict(list)
        for member, features in found.items():
            pools[frozenset(features) or member].append(member)
        columns: dict[str, str] = {}
        for members in pools.values():
            own = found[members[0]]
            homes = [m for m in saved if saved[m].keys() & own.keys() or m in members]
            if len(homes) > 1:
                raise InputError(
                    f"The member {members[0]!r} spans {listing(homes)} of the saved calibration. "
                    "Name the members as it does, or give --name-map."
                )
            name = homes[0] if homes else self._column_name(members, own)
            if not homes and (name in columns.values() or name in saved):
                name = " + ".join(members)
            columns |= dict.fromkeys(members, name)
        return columns

    def _mapped(self, member: str) -> Found:
        names = self.name_map.features_of(member)
        ids = self.search.by_id(names)
        called = (self.search.called(name) for name in names if name not in ids)
        features = set(ids.values()).union(*called)
        if not features and all(names):
            raise InputError(
                f"{self.name_map.name}: {self.search.table.name} has no feature {listing(names, 3)}"
                f" for {member!r}. The nearest are {self._nearest(names[0])}. Correct the map."
            )
        return dict.fromkeys(features, MAPPED)

    def _widened(self, found: Found) -> Found:
        """With everything else that has the same name at the rank."""
        if self.rank is None:
            return found
        names = {self.labels[at] for at in found if self.search.taxa[at].ranks[self.rank]}
        why = (
            "same species" if self.rank == SPECIES else LENT if self.rank == GENUS else "same rank"
        )
        return {at: why for at, label in enumerate(self.labels) if label in names} | found

    def _settle_shared(self, found: dict[str, Found], whole_genus: bool) -> None:
        """Leave a few genus-only calls to neither of two species; refuse any other overlap."""
        claims = defaultdict(list)
        for member, features in found.items():
            for at in features:
                claims[at].append(member)
        disputed = defaultdict(list)
        for at, claimants in claims.items():
            disputed[tuple(claimants)].append(at)
        for members, shared in ((m, s) for m, s in disputed.items() if len(m) > 1):
            evidence = {found[m][at] for m in members for at in shared}
            own = [found[m].keys() - set(shared) for m in members]
            strains = len({parse(m).label() for m in members}) == 1
            if not any(own) and (whole_genus or strains or evidence == {MAPPED}):
                continue
            least = min(self.in_controls[list(features)].sum() for features in own)
            if (
                evidence != {GENUS_ONLY}
                or not all(own)
                or self.in_controls[shared].sum() > least / 20
            ):
                raise InputError(
                    f"{self.search.table.name}: {self._describe(shared)} is ambiguous, as it could "
                    f"be any of the members {listing(members)}. Pool them with --rank genus, or "
                    "assign the features with --name-map (columns member and feature)."
                )
            for member, kept in zip(members, own, strict=True):
                found[member] = {at: found[member][at] for at in sorted(kept)}

    def _refuse_unmatched(self, members: list[str]) -> None:
        if not members:
            return
        named = any(taxon.deepest for taxon in self.search.taxa)
        raise InputError(
            f"{self.search.table.name}: no feature matches {len(members)} of the members.\n"
            + "".join(f"  {m!r}: the nearest names are {self._nearest(m)}\n" for m in members[:20])
            + ("Correct the name, try --rank genus, " if named else "Give --taxonomy, ")
            + "match it with --name-map (columns member and feature), or drop it with --exclude."
        )

    def _refuse_outweighed(self, found: dict[str, Found]) -> None:
        """A member's reads may have been called as a sister species, leaving it only a trace."""
        taken = set().union(*found.values())
        for member, features in found.items():
            if not features or {SAME_NAME, MAPPED} & set(features.values()):
                continue
            rivals = [at for at in self.search.relatives(member) if at not in taken]
            own, theirs = self.in_controls[list(features)].sum(), self.in_controls[rivals].sum()
            if theirs > max(own, 0.01):
                rivals.sort(key=lambda at: -self.in_controls[at])
                raise InputError(
                    f"{self.search.table.name}: the member {member!r} is ambiguous. Its matches "
                    f"hold {own:.1%} of the controls, but relatives such as "
                    f"{self._describe(rivals[:1])} hold {theirs:.1%}. Give --rank genus, or assign "
                    "the features with --name-map (columns member and feature)."
                )

    def _column_name(self, members: list[str], features: Found) -> str:
        labels = {self.labels[at] for at in features}
        if len(labels) == 1 and self.labels.count(label := labels.pop()) == len(features):
            named = self.rank is not None and self.search.taxa[min(features)].ranks[self.rank]
            if loose(label) == loose(members[0]) or (named and self.rank != SPECIES):
                return label
            if named and set(members) & {self.search.table.features[at] for at in features}:
                return label
        species = {parse(member).deepest for member in members}
        if len(members) > 1 and len(species) == 1 and all(species):
            return species.pop()
        return " + ".join(map(_short_name, members))

    def _nearest(self, name: str) -> str:
        relatives = sorted(self.search.relatives(name), key=lambda at: -self.in_controls[at])
        if relatives:
            return listing(list(dict.fromkeys(map(self._short, relatives)))[:4])
        return nearest(parse(name).deepest or name, map(self._short, range(len(self.labels))))

    def _short(self, at: int) -> str:
        table = self.search.table
        return (table.lineages and self.search.taxa[at].deepest) or _short_name(table.features[at])

    def _describe(self, features: list[int]) -> str:
        id, name = self.search.table.features[features[0]], self._short(features[0])
        more = f", with {len(features) - 1} more," if len(features) > 1 else ""
        return f"{id[:200]!r}{f' ({name})' if name not in id else ''}{more}"


def match_table(search: Search, found: dict[str, Found], columns: dict[str, str]) -> pd.DataFrame:
    """One row for each member and feature; it can be read back as a name map."""
    ids, lineages = search.table.features, search.table.lineages
    rows = []
    for member, features in found.items():
        for at, evidence in features.items():
            rows.append(
                (member, columns[member], ids[at], lineages[at] if lineages else "", evidence)
            )
        if not features:
            rows.append((member, columns[member], "", "", MAPPED))
    return pd.DataFrame(rows, columns=MATCH_COLUMNS)


def match_summary(matches: pd.DataFrame) -> pd.DataFrame:
    """The match table with one row for each member, short enough to print."""
    rows = [
        (
            _short_name(member),
            _short_name(taxon),
            (own["feature"] != "").sum(),
            ", ".join(own["evidence"].unique()),
        )
        for (member, taxon), own in matches.groupby(["member", "taxon"], sort=False)
    ]
    return pd.DataFrame(rows, columns=["member", "taxon", "features", "evidence"])


def _short_name(name: str) -> str:
    """A lineage's most specific name; any other name as it stands."""
    return (parse(name).deepest if {";", "|"} & set(name) else "") or name


def match_notices(matches: pd.DataFrame) -> list[str]:
    """Which species lend their efficiency to relatives, and which members were pooled."""
    wider = matches[matches["evidence"].isin([GENUS_ONLY, LENT, "same rank"])]
    lenders = [parse(m).label() for m in wider["member"].unique() if parse(m).species]
    notices = []
    if lenders:
        notices.append(
            f"Matched by genus or above, not only by species: {listing(lenders, 20)}. Each lends "
            "its efficiency to the relatives that share its column, whose own may differ."
        )
    for taxon, members in matches.groupby("taxon", sort=False)["member"].unique().items():
        if len(members) > 1:
            notices.append(
                f"The members {listing(map(_short_name, members))} were pooled as {taxon!r}."
            )
    return notices
