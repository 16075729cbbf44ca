"""Three more public studies of mocks, as tables of reads and of recipes."""

from typing import Any

import numpy as np
import pandas as pd

from biascal.io.load import load_experiment
from biascal.io.public import public_file, public_files

_WORD, _LEAST_MATCH = 12, 0.6  # bases, and the share of a sequence's words that a clone must hold


def sze() -> dict[str, Any]:
    """Sze and Schloss (2019): one DNA mock under five polymerases and four numbers of cycles."""
    long = pd.read_csv(public_file("sze2019-mock-bias-species.tsv"), sep="\t")
    long["library"] = long["polymerase"] + "-" + long["rounds"].astype(str)
    counts, nominal = (
        long.pivot_table(name, "library", "species") for name in ("obs_count", "actual_rel_abund")
    )
    samples = long.groupby("library")[["polymerase", "rounds"]].first()
    return _tables(counts, nominal, samples) | {"batch": "polymerase"}


def piper() -> dict[str, Any]:
    """Piper et al. (2022): 19 pools of whole flies, counted out to five recipes."""
    reads, flies = public_files("piper2022-filtered-data.csv", "piper2022-expected.csv")
    long = pd.read_csv(reads).query("fcid == 'HLVKYDMXX' and type == 'DrosMock'")
    counts = long.pivot_table("Abundance", "sample_name", "Species", "sum", fill_value=0)
    nominal = pd.read_csv(flies, index_col="Sample").loc[counts.index]
    nominal = nominal.loc[:, nominal.any()]
    samples = pd.DataFrame({"recipe": counts.index.str[-2:]}, counts.index)
    return _tables(counts[nominal.columns], nominal, samples)


def ramiro_garcia() -> dict[str, Any]:
    """Ramiro-Garcia et al.: two mixtures of 16S clones, three libraries of each, by genus.

    A sequence counts for the clone that holds most of its words, on either strand. The genera of
    Enterobacteriaceae cannot be told apart, and are merged.
    """
    names = "ps.rds", "phylotypes.fasta", "composition.csv"
    table, fasta, recipes = public_files(*(f"ramiro-garcia-{name}" for name in names))
    genus, holders = {}, dict[str, list[int]]()
    for number, record in enumerate(fasta.read_text().split(">")[1:]):
        header, _, bases = record.partition("\n")
        *_, family, name, clone = header.strip().strip(";").split(";")
        genus[clone] = family if family == "Enterobacteriaceae" else name
        bases = "".join(bases.split()).upper()
        for word in _words(bases) | _words(bases.translate(str.maketrans("ACGT", "TGCA"))[::-1]):
            holders.setdefault(word, []).append(number)
    genera = list(genus.values())

    def source(sequence: str) -> str | None:
        words = _words(sequence)
        found = np.bincount([at for word in words for at in holders.get(word, ())], minlength=1)
        return genera[found.argmax()] if found.max() >= _LEAST_MATCH * len(words) else None

    counts = load_experiment(table).counts.T.groupby(source).sum().T
    samples = pd.DataFrame({"mixture": "MC" + counts.index.str[-1]}, counts.index)
    nominal = pd.read_csv(recipes, index_col=0).groupby(genus).sum().T.loc[samples["mixture"]]
    return _tables(counts, nominal.set_axis(counts.index), samples)


def _words(bases: str) -> set[str]:
    return {bases[at : at + _WORD] for at in range(len(bases) - _WORD + 1)}


def _tables(counts: pd.DataFrame, nominal: pd.DataFrame, samples: pd.DataFrame) -> dict[str, Any]:
    nominal = nominal.div(nominal.sum(axis="columns"), axis="index")
    return {"counts": counts, "nominal": nominal, "samples": samples}
