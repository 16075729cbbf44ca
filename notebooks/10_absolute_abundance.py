# %% [markdown]
# # From shares to amounts
#
# A share can fall while the taxon grows. One more measurement gives the scale: a spike of known
# amount, or the total load from qPCR or flow cytometry. **How well do we then know each amount,
# and which errors cancel when two samples are compared?**

# %% tags=["parameters"]
level = 0.95
seed = 20261018
plates = 100  # simulated plates
quick = False  # fewer plates, and one spike
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
import numpy as np
import pandas as pd

import biascal
from biascal.book.chapter import Chapter
from biascal.book.datasets.plates import costea
from biascal.book.figures.curves import against_truth
from biascal.book.simulation.amounts import score_amounts
from biascal.book.simulation.plates import PlateDesign

chapter = Chapter("10", output, jobs, scheduler)
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Two routes
#
# Write $Y_i$ for reads and $b_i$ for efficiencies. With an amount $A_0$ of a spike, or a total
# load $L$,
#
# $$\hat A_i=A_0\,\frac{Y_i/b_i}{Y_0/b_0}\qquad\text{or}\qquad
#   \hat A_i=L\,\frac{Y_i/b_i}{\sum_jY_j/b_j}.$$
#
# Divide one sample's $\hat A_i$ by another's from the same batch. With a spike, $b_i$ and $b_0$
# both drop out, so the fold change needs no calibration at all. With a load, $b_i$ drops out but
# the two sums do not, unless the samples have the same mean efficiency.
#
# | error | amount, by spike | by load | fold change, by spike | by load |
# | :-- | :-- | :-- | :-- | :-- |
# | the taxon's efficiency | stays | stays | cancels | stays in the sum |
# | other taxa's efficiencies | the spike's only | stay | cancel | stay |
# | a wrong stock or standard curve | stays | stays | cancels | cancels |
# | noise, and each sample's pipetting | stays | stays | stays | stays |
#
# The model-based intervals are for one taxon at a time, and carry each error that stays.
#
# ## A counted mock in stool
#
# The ten members of Costea et al.'s mock were counted by cell. We call one the spike and predict
# the cells of the other nine, holding out a third of each protocol's samples at a time. Every
# member takes its turn as the spike. The spike's amount is part of the same count, so its error
# is set to zero.

# %%
study = costea()
cells, sheet = study["nominal"].iloc[0], study["samples"]
fold = sheet.groupby("Protocol").cumcount() % 3
parts = []
for number in range(3):
    result = biascal.calibrate(**study | {"nominal": study["nominal"][fold != number]}, level=level)
    for spike in cells.index[:1] if quick else cells.index:
        amounts = result.absolute(cells[spike], spike, error=0).astype(
            {"taxon": str, "sample": str}
        )
        parts.append(amounts[amounts.taxon.isin(cells.index.drop(spike))].assign(spike=spike))
found = pd.concat(parts, ignore_index=True)
found["cells"], found["protocol"] = found.taxon.map(cells), found["sample"].map(sheet.Protocol)
seen = study["counts"].stack()
ratio = [
    seen[zip(found["sample"], found[name], strict=True)].to_numpy() for name in ("taxon", "spike")
]

# %%
with np.errstate(divide="ignore", invalid="ignore"):
    raw = ratio[0] / ratio[1] * found.spike.map(cells)
    checked = found.assign(
        covered=found.cells.between(found.lower, found.upper),
        upper_over_lower=found.upper / found.lower,
        fold_error=np.exp(np.log(found.estimate / found.cells).abs()),
        raw_fold_error=np.exp(np.log(raw / found.cells).abs()),
    )
medians = dict.fromkeys(["upper_over_lower", "fold_error", "raw_fold_error"], "median")
table = checked.groupby("protocol").agg({"covered": "mean"} | medians)
chapter.table(table, "costea", "Held-out amounts: coverage, and medians of width and error.")
chapter.figure(
    against_truth(found[found.spike == cells.index[0]], "cells", "protocol", "share of cells"),
    "costea",
    "Held-out amounts with their intervals, when the first member is the spike.",
)

# %% [markdown]
# ## When the load varies
#
# That mix is the same in every sample, so it cannot show whether a change is tracked. In these
# simulated plates the load varies a hundredfold, 8 of 48 taxa are in the three mocks, and each
# sample's spike or load is measured with an error of 15%.

# %%
design = PlateDesign(samples=10, others=40)
simulated = score_amounts(design, 3 if quick else plates, level, rng)
chapter.table(simulated, "simulated", "Coverage, and the median of upper over lower bound.")

# %% [markdown]
# ## What this means

# %%
width = simulated.upper_over_lower
chapter.say(
    "On Phase 3, calibration takes the median error of an amount from {raw:.1f}-fold to "
    "**{ours:.2f}-fold**, and {covered:.1%} of the intervals hold. In simulation, the interval for "
    "an unmeasured taxon's amount spans a factor of {amount:.0f}, but that for its fold change by "
    "spike only {change:.1f}: its unknown efficiency has cancelled.",
    raw=checked.raw_fold_error.median(),
    ours=checked.fold_error.median(),
    covered=checked.covered.mean(),
    amount=width["spike", "amount", "unmeasured"],
    change=width["spike", "fold change", "unmeasured"],
)

# %% [markdown]
# **Limits.** The spike must be absent from the specimens. A load is taken to count every taxon
# equally, which qPCR of an extract does not: it shares the extraction's bias. No public set here
# has a measured load, so that route is checked by simulation alone.
