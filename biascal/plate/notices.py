"""What a reader must know about a fit: what was assumed, and what could not be measured."""

from collections.abc import Iterator

import numpy as np

from biascal.errors import listing
from biascal.models.default import priors
from biascal.models.manuscript.contaminated import ContaminatedFit
from biascal.models.methods import Fitted, ManuscriptFit
from biascal.plate.reading import PlateInput

GUARANTEES = {
    "default": "The intervals are model-based: they hold if samples are as noisy as the controls "
    "and share their efficiencies.",
    "conformal": "For these samples the intervals are model-based. Their guarantee is marginal, "
    "covers the measured taxa only, and holds only for targets exchangeable with the controls; "
    "natural samples, such as stool, are not exchangeable with mocks.",
    "one-control": "The intervals are proved only if counting is the sole error. Real libraries "
    "also vary and hold stray reads, so treat them as model-based and check the validation.",
    "contamination": "The intervals are model-based: they take the fitted parameters as known, "
    "and allow no variation between samples beyond counting.",
    "dm": "The intervals are model-based: they take the fitted parameters as known.",
    "dm-envelope": "The intervals are a sensitivity envelope over bootstrap refits, with no "
    "confidence level of their own.",
}


def fit_notices(given: PlateInput, fitted: Fitted) -> Iterator[str]:
    """Notices for any method."""
    codes, names = given.plate.samples.batch, given.experiment.batch[given.samples]
    if len(lacking := sorted(set(names[fitted.batch_row[codes] < 0]))):
        yield (
            f"Batch {listing(lacking)} has no control in the calibration. It takes the common "
            "efficiencies, with wider intervals; another protocol may lie outside even those."
        )
    if given.saved and not len(given.controls):
        yield "No control in these data tests whether the saved calibration still applies."
    if given.saved and not given.saved.batch_column and not given.options.get("batch"):
        yield "These samples are taken as part of the calibration's own run; if not, give --batch."
    if given.experiment.kind == "relative":
        yield "The table holds shares, not reads: counting noise is left to the replicates to show."
    if isinstance(fitted.other, ManuscriptFit):
        yield from _manuscript_notices(given, fitted.other)
    else:
        yield from _default_notices(given, fitted)
    if fitted.other and len(fitted.panel) < len(given.taxa):
        yield (
            "This method bounds shares within the measured taxa only. Whole-sample bounds start "
            "at 0, and are 0 to 1 for other taxa; use the panel columns."
        )


def _manuscript_notices(given: PlateInput, method: ManuscriptFit) -> Iterator[str]:
    if given.settings.nominal_error:
        yield "This method takes the nominal values as exact; --nominal-error does not enter it."
    if isinstance(fit := method.fit, ContaminatedFit):
        if fit.rank < fit.full_rank:
            yield "These controls cannot tell contamination from efficiency: many fits agree."
        if fit.at_bound:
            yield "A parameter of the fit lies at its bound."


def _default_notices(given: PlateInput, fitted: Fitted) -> Iterator[str]:
    fit, taxa = fitted.default, given.taxa
    if fitted.other:
        yield "The nominal values are taken as exact: the scores cannot show an error in them."
    elif fit.efficiencies.noise.replicate_df < priors.NOISE_DF:
        yield (
            "With no or few replicate controls in a batch the noise is assumed, not measured: a "
            f"log-scale s.d. of about {priors.NOISE}, with room for 0.3. Add replicates."
        )
    if not fitted.other:
        error = f"a log-scale error of {fit.nominal_error:g}, which replicates do not reduce"
        exact = "no error (--nominal-error 0); any error in them passes into every result"
        yield f"The nominal values are assumed to have {error if fit.nominal_error else exact}."
    if len(apart := fit.members[~fit.in_panel]):
        yield (
            f"No control connects {listing(taxa[apart])} to the other members, so ratios across "
            "the gap are not measured, and these taxa count as unmeasured."
        )
    unseen = fit.background.in_mocks & ~np.isin(np.arange(len(taxa)), fit.members)
    if unseen.any():
        yield f"The controls have too few reads of {listing(taxa[unseen])} to measure them."
    if not fit.background.strays.absent_cells and not fitted.other:
        yield (
            "No control shows the rate of stray reads, so a generous one is assumed: up to "
            f"{priors.STRAY_CEILING:.0%} of a library in one taxon."
        )
    if given.settings.dilute and not given.saved and not fit.background.reagents:
        yield "The blanks and mocks show no reagent contaminant, so none is subtracted."
