"""What headers and ids usually mean, and finding an id that was typed a little differently."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from biascal.errors import InputError, listing

# These patterns are matched against the whole of `bare(header)`.
SAMPLE = r"x?(sample|library|specimen|control|mock)s?(id|name)?|run(accession)?"
TAXON = (
    r"x?(otu|asv|zotu|motu|feature|taxon|taxa|organism|clade|member|observation)s?(id|name)?"
    r"|(species|genus|strain|scientific)(name)?|taxonomy|lineage|consensustaxonomy"
)
ID = rf"{SAMPLE}|{TAXON}|id|name|index|rownames?|unnamed0"
LINEAGE = r"(consensus)?(taxonomy|lineage)|taxon|classification|taxpath"
SHARE = r"(rel|relative)abundance|proportion|percent(age)?|fraction|share"
AMOUNT = (
    rf"{SHARE}|(read|raw)?counts?|n|n?reads|abundance|value|freq|frequency|parts|nominal|expected"
    r"|actual|observed|newestreads"
)
TOTAL = (
    r"(grand|row|col|column)?(totals?|sums?)(reads|counts?|abundance)?"
    r"|summe|gesamt|totaa?le?|somme|suma"
)
ABOUT_FEATURES = (
    r"(ncbi|clade)?tax(onomy|on)?ids?|confidence|consensus|(seq|sequence)?length|size|identity"
    r"|evalue|prevalence|mean|average|sequence|notes?|comments?|description|additionalspecies"
    r"|boot(strap)?(kingdom|phylum|class|order|family|genus|species)"
)
ABOUT_SAMPLES = (
    r"(plate|batch|run|lane|well|barcode|replicate|rep|subject|patient|individual|group|site|lab"
    r"|protocol|treatment|cage|visit)(id|no|number)?|day|week|year|time(point)?|date|age|sex|bmi"
    r"|ph|weight|temperature|latitude|longitude|(read|sequencing)?depth|librarysize|n?reads"
    r"|dilution(factor)?|dna|qubit|(dna)?conc(entration)?|(dna|qubit|conc)\w*ng(per)?[uμm]l|biomass"
    r"|notes?|comments?|description|label|num(otu|asv|phylo)s"
)
ABOUT_EITHER = f"{ABOUT_SAMPLES}|{ABOUT_FEATURES}"

# These are matched against cells as they are written.
SEQUENCE = r"(?i:[ACGTN]{30,})"
ANONYMOUS_FEATURE = rf"(?i:(?:z?otu|asv|sv|seq|denovo)[ _.-]?\d+)|[0-9a-f]{{32}}|{SEQUENCE}"
MISSING = (  # as R, pandas, databases, the sequence archives and spreadsheets write it
    r"|n[./]?a\.?|<na>|nan|null|missing(?::.*)?|not[ _](?:applicable|available|collected|provided)"
    r"|restricted access|#.*[!?]|#n/a"
)
NO_NUMBER = rf"{MISSING}|-|none|n\.?d\.?"  # these can be levels: untreated, or a normal diet
LINEAGE_TEXT = r"(?:[a-z]{1,2}|D_\d+)__.*|[^;|]+[;|].*"


def bare(text: str) -> str:
    """Letters and digits alone, in lower case.

    >>> bare("#Sample ID")
    'sampleid'
    """
    return re.sub(r"[\W_]+", "", text.casefold())


def means(pattern: str, header: str) -> bool:
    """Whether a header is one of the usual names for something."""
    return re.fullmatch(pattern, bare(header)) is not None


@lru_cache(maxsize=2**16)
def loose(text: str) -> str:
    """A name without its letter case and its choice of space, underscore, dot or hyphen."""
    return re.sub(r"[\s_.-]+", " ", unicodedata.normalize("NFC", text).casefold()).strip()


def abridged(name: str) -> str:
    """A sequence or lineage cut to both its ends, for a message."""
    return name if len(name) <= 70 else f"{name[:20]}...{name[-45:]}"


def as_names(given: object) -> list[str]:
    """Distinct names as text, from several, one or none."""
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return list(dict.fromkeys(str(name).strip() for name in names if name is not None))


def locate(wanted: Iterable[str], among: Sequence[str]) -> dict[str, str]:
    """Each wanted id's spelling in `among`: itself, or else the only one that is loosely equal."""
    wanted, exact = list(wanted), set(among)
    found = {name: name for name in wanted if name in exact}
    if rest := [name for name in wanted if name not in found]:
        free = [name for name in among if name not in found]
        offered, asked = Counter(map(loose, free)), Counter(map(loose, set(rest)))
        spelling = {loose(name): name for name in free}
        for name in rest:
            if offered[loose(name)] == asked[loose(name)] == 1:
                found[name] = spelling[loose(name)]
    return found


def nearest(name: str, among: Iterable[str]) -> str:
    """The most similar names, for a message. They are never used as a match."""
    spelling = {loose(other)[:80]: other for other in among}
    close = difflib.get_close_matches(loose(name)[:80], spelling, n=3, cutoff=0.6)
    close = close or difflib.get_close_matches(loose(name)[:80], list(spelling)[:2000], 3, 0)
    return listing(spelling[key][:120] for key in close)


def find_samples(wanted: Iterable[str], among: Sequence[str], asker: str, name: str) -> list[str]:
    """The wanted samples as the table `name` spells them. `asker` is the flag or file of them."""
    wanted = list(wanted)
    found = locate(wanted, among)
    if absent := [id for id in wanted if id not in found]:
        raise InputError(
            f"{asker}: {listing(absent)} {'is' if len(absent) == 1 else 'are'} not among the "
            f"samples of {name}. The nearest to {absent[0]!r} are {nearest(absent[0], among)}. "
            "Spell each id as it stands there, or remove it."
        )
    return [found[id] for id in wanted]


def check_unique(ids: Iterable[str], what: str, name: str) -> None:
    """Refuse repeated ids."""
    if repeated := [label for label, times in Counter(ids).items() if times > 1]:
        raise InputError(
            f"{name}: duplicate {what} {listing(repeated)}. Rename, merge or remove the repeats."
        )
