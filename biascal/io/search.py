"""Finding the features that a member's name stands for. Spelling alone never makes a match."""

from collections import defaultdict
from collections.abc import Iterable

from biascal.io.features import FeatureTable
from biascal.io.labels import locate, loose
from biascal.io.lineage import GENUS, Species, Taxon, genus_spellings, parse
from biascal.io.synonyms import other_names

Found = dict[int, str]  # the evidence for each feature, by position
SAME_NAME, MAPPED, GENUS_ONLY, LENT = "same name", "name map", "genus-only call", "same genus"
# No 16S database files the species that left these genera under the old name.
_CATCH_ALL = {"clostridium", "eubacterium", "ruminococcus"}


class Search:
    """A table's features, indexed by every name that they go by."""

    def __init__(self, table: FeatureTable) -> None:
        self.table = table
        self.taxa = [parse(name) for name in table.names]
        self._position = {id: at for at, id in enumerate(table.features)}
        self._species: dict[Species, list[int]] = defaultdict(list)
        self._genera: dict[str, list[int]] = defaultdict(list)
        self._names: dict[str, set[int]] = defaultdict(set)
        for at, (name, taxon) in enumerate(zip(table.names, self.taxa, strict=True)):
            self._genera[taxon.ranks[GENUS]].append(at)
            for species in taxon.species:
                self._species[species].append(at)
            for called in {name, *taxon.ranks, taxon.label()} - {""}:
                self._names[loose(called)].add(at)
        self._spellings = {genus: genus_spellings(genus) for genus in self._genera if genus}

    def by_id(self, names: Iterable[str]) -> dict[str, int]:
        """The names that are features' ids."""
        return {name: self._position[id] for name, id in locate(names, self.table.features).items()}

    def called(self, name: str) -> set[int]:
        """The features with this lineage, or this name at some rank."""
        return self._names.get(loose(name), set())

    def by_taxon(self, member: str, whole_genus: bool) -> Found:
        """A species' own calls and its genus-only calls, or everything in a higher taxon."""
        taxon = parse(member)
        if not taxon.species:
            inside = self._in(self._genera_of(taxon, {})) or self.called(taxon.deepest)
            return dict.fromkeys(sorted(inside or self.called(member)), "same taxon")
        found = {
            at: "renamed species" for s in other_names(taxon.species) for at in self._species[s]
        }
        found |= {at: "same species" for s in taxon.species for at in self._species[s]}
        # MetaPhlAn's unclassified rows are what its known species do not explain.
        if found and not whole_genus and self.table.format == "MetaPhlAn":
            return found
        genus = self._in(self._genera_of(taxon, found))
        if whole_genus and genus:
            return {at: found.get(at, LENT) for at in genus}
        return found | {at: GENUS_ONLY for at in genus if not self.taxa[at].species}

    def relatives(self, member: str) -> list[int]:
        """The features in any genus that a member has been placed in, or in a part of one."""
        names = set().union(*self._genus_names(parse(member)))
        return self._in(g for g, (own, of) in self._spellings.items() if names & (own | of))

    def _in(self, genera: Iterable[str]) -> list[int]:
        return sorted(at for genus in genera for at in self._genera[genus])

    def _genus_names(self, taxon: Taxon) -> list[set[str]]:
        own, whole = genus_spellings(taxon.ranks[GENUS])
        known = [genus for genus, _ in other_names(taxon.species)]
        return [*({g} for g in known if g in own or g not in _CATCH_ALL), own, whole]

    def _genera_of(self, taxon: Taxon, calls: Found) -> set[str]:
        """Where this table puts a taxon: with its species calls, else under its newest name."""
        names = self._genus_names(taxon)
        every = set().union(*names)
        kin = {g: own for g, (own, of) in self._spellings.items() if every & (own | of)}
        if called := kin.keys() & {self.taxa[at].ranks[GENUS] for at in calls}:
            return called
        for name in names:
            if same := {genus for genus, own in kin.items() if name & own}:
                return same
        # One numbered or lettered part of the genus will do; among several, none is chosen.
        return set(kin) if len(kin) == 1 and not genus_spellings(taxon.ranks[GENUS])[1] else set()
