"""The calibration study's input: known mixtures, sequenced in batches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from biascal.errors import InputError, listing
from biascal.experiment import Experiment
from biascal.io.bundled import bundled
from biascal.io.load import load_experiment
from biascal.io.public import public_files
from biascal.models.base import Controls

BROOKS = ("brooks2015-observed.csv", "brooks2015-actual.csv", "brooks2015-sample-data.csv")
BATCH = "Plate"
_EXAMPLE = ("simulated-counts.csv", "simulated-nominal.csv", "simulated-samples.csv")
_SOURCES = {
    "brooks": "the cell mixtures of Brooks et al. (2015), doi:10.1186/s12866-015-0351-6, as "
    "processed by M. McLaren for metacal",
    "example": "the simulated example, in which nothing was measured",
}


@dataclass(frozen=True)
class Mixtures:
    """Controls with their names. `notices` says what was set aside, and why."""

    controls: Controls
    samples: pd.Index
    taxa: pd.Index
    batches: pd.Index
    source: str
    is_brooks: bool
    notices: tuple[str, ...]


def load_brooks() -> Experiment:
    """Brooks et al.'s 80 cell mixtures of seven taxa on two plates, without the column Other."""
    counts, nominal, samples = public_files(*BROOKS)
    return load_experiment(counts, nominal=nominal, samples=samples, batch=BATCH, exclude=["Other"])


def load_mixtures(
    counts: str | Path | None = None,
    nominal: str | Path | None = None,
    samples: str | Path | None = None,
    batch: str | None = BATCH,
    example: bool = False,
) -> Mixtures:
    """A lab's three tables; with none given, the Brooks mixtures or the simulated `example`.

    Only controls with reads, and the taxa that some control holds, are kept.
    """
    origin = "" if counts or nominal or samples else "example" if example else "brooks"
    if origin == "brooks":
        counts, nominal, samples = public_files(*BROOKS)
    elif origin == "example":
        counts, nominal, samples = (bundled(f"data/example/study/{name}") for name in _EXAMPLE)
    if not (counts and nominal):
        raise InputError("Give both `counts` and `nominal`, and `samples` if there are batches.")
    batch = batch if samples and batch else None
    experiment = load_experiment(counts, nominal=nominal, samples=samples, batch=batch)
    if experiment.kind != "counts":
        raise InputError(f"{counts} holds shares, and these models need reads. Give raw counts.")
    reads, known, notices = _usable(experiment)
    codes, batches = pd.factorize(experiment.batch[reads.index], sort=True)
    controls = Controls(reads.to_numpy(np.int64), known.to_numpy(float), codes)
    complete = (controls.nominal > 0).all(axis=1)
    if len(lacking := batches.delete(np.unique(codes[complete]))):
        raise InputError(
            f"{nominal}: no control of batch {listing(lacking)} holds every taxon, and the study "
            'needs one in each batch as its calibrator. Add one, or pool batches with batch="".'
        )
    return Mixtures(
        controls,
        reads.index.rename("sample"),
        reads.columns.rename("taxon"),
        batches.rename("batch"),
        _SOURCES.get(origin, f"the table {Path(counts).name}"),
        origin == "brooks" and batch == BATCH,
        (*experiment.notices, *notices),
    )


def _usable(experiment: Experiment) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    counts, nominal = experiment.counts, experiment.nominal
    named = nominal.any()
    is_control = counts.index.isin(nominal.index)
    has_reads = counts.loc[:, named].any(axis=1).to_numpy()
    other_reads = counts.loc[is_control, ~named].to_numpy().sum()
    reasons = {
        f"taxa that no control holds ({other_reads:,.0f} reads)": counts.columns[~named],
        "samples with no nominal composition": counts.index[~is_control],
        "controls with no reads": counts.index[is_control & ~has_reads],
    }
    notices = [f"Set aside, as {why}: {listing(who)}." for why, who in reasons.items() if len(who)]
    reads = counts.loc[is_control & has_reads, named]
    if reads.shape[0] < 2 or reads.shape[1] < 2:
        raise InputError(
            "The study needs two or more controls with reads, and two or more taxa among them; "
            f"found {reads.shape[0]} and {reads.shape[1]}. Check the nominal table."
        )
    return reads, nominal.loc[reads.index, named], notices
