"""Species that have moved to another genus (`data/renamed.csv`) or been split (`split.csv`)."""

import csv
from functools import cache

from biascal.io.bundled import bundled
from biascal.io.lineage import Species


def other_names(species: frozenset[Species], kind: str = "renamed") -> list[Species]:
    """Every name that a species goes by, the newest first; none if it kept its name.

    With `kind` "split", the species that a strain with this name may now be called.

    >>> other_names(frozenset({("lactobacillus", "fermentum")}))
    [('limosilactobacillus', 'fermentum'), ('lactobacillus', 'fermentum')]
    """
    return next((names for names in _groups(kind) if species.intersection(names)), [])


@cache
def _groups(kind: str) -> list[list[Species]]:
    with bundled(f"data/{kind}.csv").open(encoding="utf-8", newline="") as file:
        return [
            [(g, e) for g in row["genera"].lower().split(";") for e in row["epithet"].split("/")]
            for row in csv.DictReader(file)
        ]
