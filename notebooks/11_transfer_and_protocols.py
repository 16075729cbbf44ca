# %% [markdown]
# # Does a calibration travel?
#
# Controls cost wells, so it is tempting to calibrate once and reuse the result. **When is that
# safe, can the new data tell us when it is not, and which protocol is worth calibrating?**

# %% tags=["parameters"]
level = 0.95
seed = 20261018
quick = False  # this chapter is quick as it is
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
from itertools import permutations

import numpy as np
import pandas as pd

import biascal
from biascal.book.chapter import Chapter
from biascal.book.datasets.plates import brooks, costea
from biascal.bounds.radius import drift_bound
from biascal.plots.plate import bias_and_noise, control_chart

chapter = Chapter("11", output, jobs, scheduler)
mixtures, spiked = brooks() | {"level": level}, costea() | {"level": level}

# %% [markdown]
# ## Locked predictions
#
# We fit on some samples alone, save the calibration, and let it predict others. Nothing is fitted
# again. A batch that the calibration has not seen gets its efficiencies, with model-based
# intervals that are widened for an unknown drift.
#
# Any control in the new data also tests the calibration. Let $d$ be the difference between that
# control's log efficiencies and the saved ones. Its covariance $V$ has three parts: the control's
# noise, the error of the saved fit, and a drift of s.d. 0.15 that like runs are allowed. We refer
# $d^\top V^{-1}d$, less the constant that depth explains, to an F law. Below $p=0.001$,
# `biascal calibrate` refuses the calibration, and below 0.05 it warns.


# %%
def transfer(study, old, new):
    def part(rows):
        return study | {name: study[name][rows] for name in ("counts", "nominal", "samples")}

    saved = biascal.calibrate(**part(old)).calibration
    checked = biascal.validate(**part(new), calibration=saved)
    ours, raw = checked.validation.iloc[0], checked.validation.iloc[1]
    test = checked.batches.sort_values("p_value").iloc[0]
    figures = ours[["n", "contained", "mean_width", "median_l1"]].to_dict()
    return figures | {"raw_l1": raw.median_l1, "drift": test.drift, "test": test.verdict}


plate, protocol = mixtures["samples"].Plate, spiked["samples"].Protocol
alone = spiked["samples"].Individual == "M"
moves = {
    **{
        f"Brooks, plate {old} to {new}": transfer(mixtures, plate == old, plate == new)
        for old, new in permutations("12")
    },
    "Brooks, plate 1 to 2, as one run": transfer(
        mixtures | {"batch": None}, plate == "1", plate == "2"
    ),
    **{
        f"Costea, protocol {old} to {new}": transfer(spiked, protocol == old, protocol == new)
        for old, new in permutations("HQW", 2)
    },
    "Costea, mock alone to mock in stool": transfer(spiked, alone, ~alone),
}
moves = pd.DataFrame(moves).T.infer_objects().rename_axis("transfer")
chapter.table(moves, "transfers", "Locked predictions. A failed test is a refusal.", digits=2)

# %% [markdown]
# **Reading.** A fit to one plate cannot know how much plates differ, so its intervals for another
# are wide. Declaring the two one run gives back the narrow ones, and here they hold. Between
# protocols the estimates are little better than raw reads, or far worse, and wide intervals miss.
# From the mock alone to the mock in stool, calibration still helps, but the test finds the
# efficiencies changed.
#
# ## How far do efficiencies drift?
#
# Chapter 1 showed that a drift whose logs span $R$ leaves an L1 error of at most
# $2\tanh(R/4)$, and that $R$ must come from outside. Repeated controls supply it. Each pair of
# taxa gives a change in log ratio with a standard error, and $R$ is the largest change. We bound
# all pairs at once, which gives model-based bounds on $R$. The inequality is proved; fed with the
# upper bound, it is as good as that bound.

# %%
plates, protocols = biascal.calibrate(**mixtures), biascal.calibrate(**spiked)
drift = pd.concat(
    {"Brooks": plates.batches[:1], "Costea": protocols.batches}, names=["study", None]
)
drift = drift.droplevel(1)[["batch", "drift", "drift_lower", "drift_upper", "drift_l1_bound"]]
np.testing.assert_allclose(drift.drift_l1_bound, drift.drift_upper.map(drift_bound))
chapter.table(
    drift, "drift", "The range R of each batch against the others of its study.", digits=2
)
chapter.figure(
    control_chart(plates.control_chart),
    "brooks-chart",
    "Control chart of the two Brooks plates. The band is three times the noise.",
)
chapter.figure(
    control_chart(protocols.control_chart),
    "costea-chart",
    "The same chart for Costea's protocols: each sits at levels of its own.",
)

# %% [markdown]
# ## Choosing a protocol
#
# A protocol's **bias** is the s.d. of its log efficiencies between taxa, and its **noise** the
# s.d. of one taxon between replicates. Calibration removes the first and leaves the second. Both
# are estimated from each protocol's own samples, with model-based intervals. The noise weighs
# each reading by its precision, so a member at the limit of detection counts for little.

# %%
quality = protocols.batches.set_index("batch").filter(regex="^(bias|noise)")
errors = biascal.validate(**spiked).held_out.pivot_table("l1", "batch", "method", "median")
quality = quality.assign(raw_l1=errors.uncalibrated, calibrated_l1=errors.default)
chapter.table(quality, "protocols", "Phase 3, with the median held-out L1 errors.", digits=2)
chapter.figure(bias_and_noise(protocols.batches), "protocols", "The protocols, ranked by noise.")

# %% [markdown]
# ## What this means


# %%
def ranking(column):
    return " < ".join(quality.sort_values(column).index)


between_plates, between_protocols = moves[:2], moves.filter(like="protocol", axis=0)
chapter.say(
    "Between Brooks' plates the calibration travels: {plates.contained:.0f} of {plates.n:.0f} "
    "locked predictions hold. Between Costea's protocols {protocols.contained:.0f} of "
    "{protocols.n:.0f} do, and the test refuses {refused} of the 6 transfers. By bias the "
    "protocols rank {bias}, by noise {noise}, and by calibrated error {error}.",
    plates=between_plates[["n", "contained"]].sum(),
    protocols=between_protocols[["n", "contained"]].sum(),
    refused=(between_protocols.test == "fail").sum(),
    bias=ranking("bias"),
    noise=ranking("noise"),
    error=ranking("calibrated_l1"),
)

# %% [markdown]
# The least biased protocol is not the one that calibrates best: choose the steady one.
#
# **Limits.** Two plates of one laboratory are thin evidence that runs agree. With no control in
# the new data nothing can be tested, and the widened intervals do not reach as far as another
# protocol. The change of matrix rests on one mock alone for each protocol.
