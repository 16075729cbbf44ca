"""Taking taxon names apart, whichever database or pipeline wrote them."""

import re
from dataclasses import dataclass
from functools import lru_cache

import pandas as pd

from biascal.errors import InputError
from biascal.io.labels import ANONYMOUS_FEATURE, LINEAGE_TEXT, bare, loose

RANKS = ("domain", "phylum", "class", "order", "family", "genus", "species")
FAMILY, GENUS, SPECIES, STRAIN = 4, 5, 6, 7
Species = tuple[str, str]  # genus and epithet, in lower case
_LETTERS = "kpcofgs"
_PREFIXES = {"d": 0, "sk": 0, "t": STRAIN} | {letter: at for at, letter in enumerate(_LETTERS)}
_HEADERS = {"kingdom": 0, "superkingdom": 0, "division": 1} | {r: at for at, r in enumerate(RANKS)}
_NO_NAME = re.compile(
    r"(?i)^(|na|nan|none|other|root|-1|ambiguous.taxa)$|metagenome|incertae.sedis|_noname$"
    r"|(?<![a-z])(uncultured|unclassified|unidentified|unassigned|unknown)(?![a-z])"
)
_GENUS_ONLY = re.compile(
    r"(?i)(?:unclassified|uncultured|unknown)[ _](\S+?)(?:[ _]sp\.?)?"
    r"|(\S+?)[ _.](?:spp?\.?|unclassified|species)"
)
_MOTU = re.compile(r"\s*\[(ref|meta|ext)_mOTU\w+\]$")
# A genus, perhaps split by GTDB (Bacillus_A) or SILVA (Prevotella 9), then the rest of the name.
_BINOMIAL = re.compile(
    r"(?:(?i:candidatus)[ _])?((?i:escherichia[ _.]shigella)|[^\W_][^\s_.]*)"
    r"((?:[ _.](?:sensu[ _.]stricto|[A-Z]{1,2}|\d+)(?![^\s_.]))*)[\s_.]*(.*)"
)


@dataclass(frozen=True)
class Taxon:
    """A name's place at each of `RANKS` ("" where it has none), and its species.

    A call such as `coli/fergusonii` gives several species.
    """

    ranks: tuple[str, ...]
    species: frozenset[Species] = frozenset()

    def label(self, rank: int = SPECIES) -> str:
        """The name at a rank, or else that of the nearest rank above."""
        above = [name for name in self.ranks[:rank] if name]
        return self.ranks[rank] or (f"unclassified {above[-1]}" if above else "Unassigned")

    @property
    def deepest(self) -> str:
        """The most specific name."""
        return next((name for name in reversed(self.ranks) if name), "")


def rank_index(rank: str | None) -> int | None:
    """The position in `RANKS` of a rank's name, its initial, or QIIME's level from 1 to 7."""
    if not rank:
        return None
    levels = {key: at for at, letter in enumerate(_LETTERS) for key in (letter, str(at + 1))}
    at = (levels | _HEADERS).get(bare(str(rank)))
    if at is None:
        raise InputError(f"--rank must be one of {', '.join(RANKS)}; got {rank!r}.")
    return at


def rank_of_header(header: str) -> int | None:
    """The rank that a column such as `Genus` or `Rank6` holds."""
    numbered = re.fullmatch(r"(?:rank|ta|taxonomy|level)([1-7])", bare(header))
    return int(numbered[1]) - 1 if numbered else _HEADERS.get(bare(header).removeprefix("tax"))


def lineages_from_columns(table: pd.DataFrame) -> list[str] | None:
    """One lineage a row from the columns that are named for ranks, if there are any."""
    ranks = {rank_of_header(str(header)): at for at, header in enumerate(table.columns)}
    columns = [
        [
            f"{_LETTERS[rank]}__{_split_prefix(cell)[1]}"
            for cell in table.iloc[:, ranks[rank]].tolist()
        ]
        for rank in range(len(RANKS))
        if rank in ranks
    ]
    return [";".join(parts) for parts in zip(*columns, strict=True)] or None


def depth(lineage: str) -> int | None:
    """The rank that the last prefix of a lineage such as `k__Bacteria|p__Firmicutes` gives."""
    return _split_prefix(re.split("[|;]", lineage)[-1])[0]


def genus_spellings(genus: str) -> tuple[set[str], set[str]]:
    """The genera that a label stands for, and those of which it is a numbered or lettered part.

    >>> sorted(genus_spellings("Escherichia-Shigella")[0])
    ['escherichia', 'escherichia shigella', 'shigella']
    >>> genus_spellings("Prevotella 9")
    ({'prevotella 9'}, {'prevotella'})
    """
    parts = _BINOMIAL.fullmatch(genus)
    if not parts or parts[3]:
        return {loose(genus)} - {""}, set()
    joined = set(re.findall(r"[^\s_./-]+", parts[1].casefold()))
    stems = joined if all(len(stem) > 3 and stem.isalpha() for stem in joined) else set()
    return ({loose(genus)}, stems) if parts[2] else ({loose(genus), *stems}, set())


@lru_cache(maxsize=2**16)
def parse(name: str) -> Taxon:
    """Read a lineage or a plain name.

    >>> parse("k__Bacteria; p__Firmicutes; g__Bacillus; s__subtilis").label()
    'Bacillus subtilis'
    >>> parse("D_0__Bacteria;D_5__Bacillus;D_6__uncultured bacterium").label()
    'unclassified Bacillus'
    """
    name = name.strip("\"' ")
    if re.fullmatch(ANONYMOUS_FEATURE, name):
        return Taxon(("",) * len(RANKS))
    if not re.fullmatch(rf"{LINEAGE_TEXT}|[dk]:.*", name):
        return _with_species([""] * SPECIES, name)
    ranks, at = [""] * (STRAIN + 1), -1
    parts = re.split(r"[;|]|,(?=[a-z]:)|[.,] ?(?=(?:[a-z]|D_\d)__)", name.removeprefix("Root;"))
    for part in parts:
        rank, text = _split_prefix(part)
        at = at + 1 if rank is None else rank
        if at <= STRAIN:
            ranks[at] = text
    if len(parts) <= SPECIES and rank is None and re.fullmatch(r"[A-Z][a-z]+[ _][a-z]+", text):
        ranks[min(at, STRAIN)], ranks[SPECIES] = "", text  # a short lineage ends in a binomial
    named = ["" if _NO_NAME.search(text) else text for text in ranks[:SPECIES]]
    return _with_species(named, ranks[SPECIES])


def _split_prefix(part: str) -> tuple[int | None, str]:
    part = re.sub(r"\([\d.]+\)$", "", part.strip("\"' "))  # mothur's confidence
    prefix = re.match(r"(?:([a-z]{1,2})|D_(\d+))?__|([a-z]):", part)
    if not prefix:
        return None, part
    rank = int(prefix[2]) if prefix[2] else _PREFIXES.get(prefix[1] or prefix[3])
    return rank, part[prefix.end() :].strip()


def _with_species(ranks: list[str], text: str) -> Taxon:
    """Complete the ranks down to genus with a binomial, a bare epithet or a genus alone."""
    genus = ranks[GENUS] = re.sub(r"^\[(\w+)\]$", r"\1", ranks[GENUS])
    if not text and (group := re.fullmatch(r"(\[\w+\][ _][a-z]+)[ _]group", genus)):
        text = group[1]  # SILVA's genus for one misplaced species
    motu = _MOTU.search(text)
    plain = re.sub(r"[\[\]]", "", _MOTU.sub("", text))
    if vague := _GENUS_ONLY.fullmatch(plain):
        if not any(ranks) and not _NO_NAME.search(vague[1] or vague[2]):
            ranks[GENUS] = vague[1] or vague[2]
        if not motu or motu[1] == "ref":
            return Taxon((*ranks, ""))
        return Taxon((*ranks, text), frozenset({("", text)}))  # a species that has no name yet
    if genus and re.match(r"[a-z]", plain) and loose(plain).split()[0] != loose(genus).split()[0]:
        plain = f"{genus} {plain}"
    parts = _BINOMIAL.fullmatch(plain)
    if not parts or _NO_NAME.search(plain) or _NO_NAME.search(parts[3] or "x"):
        return Taxon((*ranks, ""))
    own_genus, rest = parts[1] + parts[2], parts[3]
    epithet = re.match(r"[^\W\d_]{3,}(?:/[^\W\d_]+)*(?![^\s_.])", rest)
    if not genus and not (any(ranks) and not rest):
        unnamed = re.match(r"(?i)sp(?![a-z])", rest)
        ranks[GENUS] = own_genus if epithet or unnamed or not rest else plain
    if not rest or ranks[GENUS] == plain:
        return Taxon((*ranks, ""))
    word = epithet[0] if epithet else rest
    genera = set.union(*genus_spellings(own_genus))
    species = frozenset((g, e) for g in genera for e in word.casefold().split("/"))
    return Taxon((*ranks, f"{own_genus} {word}"), species)
