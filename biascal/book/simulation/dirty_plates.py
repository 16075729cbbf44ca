"""Known specimens with reagent reads added, beside blanks that may have caught the samples."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from biascal.simplex import Array, closure

_DEPTH, _BLANK_DEPTH, _POOL = 30_000, 4_000, 300


class DirtyPlate(NamedTuple):
    """The options of `calibrate`, but for the column `DNA` as biomass; and the samples' truth."""

    tables: dict[str, Any]
    truth: pd.DataFrame


def reagent_draws(n: int, molecules: tuple[int, int], rng: np.random.Generator) -> Array:
    """Profiles of so few to so many molecules from Zipf's law, each taxon amplified unevenly."""
    drawn = rng.multinomial(rng.integers(*molecules, n), closure(np.arange(1, _POOL + 1) ** -1.1))
    return closure(drawn * rng.lognormal(0, 0.7, drawn.shape))


def dirty_plate(
    specimens: pd.DataFrame,
    profiles: Array,
    rng: np.random.Generator,
    shares: tuple[float, float] = (0.01, 0.7),
    leak: float = 0.0,
) -> DirtyPlate:
    """Give each specimen one of the reagents' `profiles`, at a log-uniform one of the `shares`.

    The profiles that are left over make the blanks, of which the part `leak` is a random sample.
    """
    n, own = len(specimens), closure(specimens.to_numpy(float))
    least, most = np.log(shares)
    level = np.exp(rng.uniform(least, most, (n, 1)))
    samples = np.c_[own * (1 - level), profiles[:n] * level]
    blanks = np.pad(profiles[n:], ((0, 0), (own.shape[1], 0)))
    blanks = (1 - leak) * blanks + leak * samples[rng.integers(n, size=len(blanks))]
    reads = np.r_[rng.multinomial(_DEPTH, samples), rng.multinomial(_BLANK_DEPTH, blanks)]

    ids = [f"s{at}" for at in range(n)] + [f"blank{at}" for at in range(len(blanks))]
    taxa = [*specimens.columns, *(f"reagent{at}" for at in range(profiles.shape[1]))]
    dna = (1 - level) / level * rng.lognormal(0, 0.3, level.shape)
    tables = {
        "counts": pd.DataFrame(reads, ids, taxa),
        "samples": pd.DataFrame(dna, ids[:n], ["DNA"]).reindex(ids),
        "blanks": ids[n:],
    }
    return DirtyPlate(tables, pd.DataFrame(own, ids[:n], specimens.columns))
