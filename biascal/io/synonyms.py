"""Species that have moved to another genus, in `data/renamed.csv`."""

import csv
from functools import cache

from biascal.io.bundled import bundled
from biascal.io.lineage import Species


def other_names(species: frozenset[Species]) -> list[Species]:
    """Every name that a renamed species goes by, the newest first; none if it kept its name.

    >>> other_names(frozenset({("lactobacillus", "fermentum")}))
    [('limosilactobacillus', 'fermentum'), ('lactobacillus', 'fermentum')]
    """
    return next((names for names in _renamed() if species.intersection(names)), [])


@cache
def _renamed() -> list[list[Species]]:
    with bundled("data/renamed.csv").open(encoding="utf-8", newline="") as file:
        return [
            [(g, e) for g in row["genera"].lower().split(";") for e in row["epithet"].split("/")]
            for row in csv.DictReader(file)
        ]
