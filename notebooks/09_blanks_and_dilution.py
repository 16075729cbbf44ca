# %% [markdown]
# # Blanks and low biomass
#
# Reagents carry a little DNA of their own. In a rich sample it is lost among the rest, and in a
# poor one it can be most of the reads. **Can we take it out without taking out what is real, and
# still give intervals that hold?**

# %% tags=["parameters"]
level = 0.95
seed = 20261018
plates = 30  # simulated plates for each design
quick = False  # fewer plates
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
import numpy as np
import pandas as pd

import biascal
from biascal.book.chapter import Chapter
from biascal.book.datasets.plates import karstens, li
from biascal.book.figures.curves import curves
from biascal.book.simulation.containment import score_designs
from biascal.book.simulation.plates import PlateDesign
from biascal.plate.holdout import held_out, uncalibrated
from biascal.plate.scores import judge
from biascal.plots.plate import contamination

chapter = Chapter("09", output, jobs, scheduler)
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Two kinds of unwanted reads
#
# Let a library hold an amount $x$ of specimen and $c$ of reagent DNA. The odds that a read comes
# from the reagents are $c/x$, so
#
# $$\log\text{odds}=a-\gamma\log x,$$
#
# with $\gamma=1$ in theory; we fit it. The reagents have one profile of taxa in each batch. Blanks
# show it directly, and so do the reads in a mock that belong to none of its members.
#
# Cross-talk is different: reads that leak in from other libraries. It does not grow as input
# falls, and it brings all of a donor's abundant taxa at once. So a low quantile of a blank's reads
# over a donor's shares gives the rate of the leak, and only what stands far above that rate is
# put down to reagents. A blank that is mostly leak is flagged, and teaches nothing.
#
# In a sample, the reagent level for each contaminant is judged from the *other* contaminants, with
# the line above as a weak prior. A taxon that stands far above its expected reads is therefore
# kept as real. The model-based bounds allow each contaminant anything from almost none to many
# times its expected reads.
#
# ## A dilution series
#
# Karstens et al. (2019) sequenced an even mock of eight, undiluted (D0) and in eight threefold
# steps. We hold out every third dilution in turn. A held-out library gives its reads and its
# dilution, and nothing says that it is a mock. There are no blanks.

# %%
series = karstens()
whole = biascal.calibrate(**series, level=level)
plate, names = whole.plate.controls, whole.plate.mock_ids
predicted = held_out(plate, np.arange(len(names)) % 3, whole.plate.settings, rng)
raw = uncalibrated(plate.mocks, np.ones(len(whole.plate.taxa), bool), level)
judged = {"calibrated": judge(predicted, plate.nominal), "as sequenced": judge(raw, plate.nominal)}

no_biomass = biascal.calibrate(series["counts"], nominal=series["nominal"], level=level).plate
blind = held_out(no_biomass.controls, np.arange(len(names)) % 3, whole.plate.settings, rng)
judged["calibrated, dilution unknown"] = judge(blind, plate.nominal)
summary = pd.DataFrame({name: each.summary() for name, each in judged.items()}).T
chapter.table(
    summary.rename_axis("method"), "karstens", "Held-out dilutions, all 248 taxa at once."
)

# %%
by_dilution = pd.concat(
    pd.DataFrame({"method": name, "dilution": 1 / plate.mocks.biomass, "L1 error": each.l1})
    for name, each in judged.items()
)
chapter.figure(
    curves(by_dilution, "dilution", {"L1 error": None}, "method", log=["dilution"]),
    "karstens",
    "The error of each held-out library of the dilution series.",
)
ours, reagents = summary.loc["calibrated"], whole.fit.fit.background.reagents
chapter.say(
    r"The fitted slope is $\gamma$ = {slope:.2f}. Not contained: {missed}.",
    slope=reagents.slope,
    missed=", ".join(names[~judged["calibrated"].contained]) or "none",
)

# %% [markdown]
# Two things keep the error from falling further. The members' own ratios move from one library
# to the next, even in the undiluted one. And at the lowest inputs, rare contaminants arrive a
# molecule at a time, so that each looks like a real taxon at about 1%.
#
# ## What is real must stay
#
# Deleting whatever is not in the mock would score better here, and be useless on a real sample.
# So we add 5% of a taxon to the undiluted library, and fit without it: once a new taxon, and once
# each of the three main contaminants.

# %%
added = {}
for taxon in ["a new taxon", *whole.contaminants.taxon[:3]]:
    counts = series["counts"].assign(**{"a new taxon": 0.0})
    counts.loc["D0", taxon] += round(counts.loc["D0"].sum() * 5 / 95)
    result = biascal.calibrate(**series | {"counts": counts, "nominal": series["nominal"][1:]})
    added[taxon] = result.calibrated.set_index("taxon").loc[taxon, ["estimate", "lower", "upper"]]
added = pd.DataFrame(added).T.astype(float).rename_axis("added at 5% of reads")
assert (added.lower > 0).all()
chapter.table(
    added, "added", "Each is reported as present: its lower bound is above zero.", digits=2
)

# %% [markdown]
# ## A study with blanks
#
# Li et al. sequenced salmon gut, feed and water in two runs, with five mocks and 21 blanks. The
# biomass is the DNA concentration that they measured.

# %%
salmon = biascal.calibrate(**li(), level=level)
doubts = salmon.controls.query("verdict != 'pass'")[["sample", "role", "verdict", "reason"]]
chapter.table(doubts, "li-controls", "Controls and blanks that did not pass.")
found = salmon.contaminants.assign(taxon=lambda table: table.taxon.str.split(r";\s*").str[-1])
evidence = ["taxon", "source", "reagent_profile", "blanks_with_it", "biomass_correlation"]
chapter.table(found[evidence], "li-contaminants", "The main contaminants.", rows=8, digits=2)
chapter.figure(
    contamination(salmon.samples), "li", "Estimated reagent reads in Li et al.'s samples."
)
chapter.table(salmon.held_out.validation, "li-validation", "The five mocks, held out.")

# %% [markdown]
# The samples' truth is unknown, so only the mocks can be scored. The three of the first run agree
# closely, and the two of the second differ by far more. With one of those held out, the other
# cannot show that its run is noisier. So a run without replicates never takes a quiet run's noise
# on trust, but blends it with the assumed noise. These mocks prompted that rule, so they are no
# independent test of it.
#
# ## Other series
#
# Simulated plates have three undiluted mocks, 30 contaminants, and samples whose input falls to
# 1/100 or 1/2000, where reagents are about 17% or 80% of the reads.

# %%
cases = [(blanks, least) for blanks in (0, 3) for least in (0.01, 0.0005)]
designs = [
    PlateDesign(3, 30, blanks, contaminants=30, least_biomass=least) for blanks, least in cases
]
simulated = score_designs(designs, 2 if quick else plates, rng)
simulated.index = pd.MultiIndex.from_tuples(cases, names=["blanks", "least input"])
shown = simulated[["contained", "width", "raw_l1", "l1"]]
chapter.table(
    shown, "simulated", "Containment, width, and median L1 error before and after.", digits=2
)

# %% [markdown]
# ## What this means

# %%
chapter.say(
    "On held-out dilutions the median L1 error falls from {raw:.2f} to **{ours.median_l1:.2f}**, "
    "with {ours.contained:.0f} of 9 contained at a mean width of {ours.mean_width:.2f}. A real "
    "taxon is kept, even if it is also a contaminant.",
    raw=summary.median_l1["as sequenced"],
    ours=ours,
)

# %% [markdown]
# Blanks buy accuracy. Without them, and with undiluted mocks alone, only a taxon's rise at low
# input speaks against it. Real taxa can do that too, so the bounds allow for such a taxon and the
# estimate keeps it. With neither blanks, diluted mocks nor a biomass column, nothing shows the
# reagents, and the intervals of a poor sample will not hold. The rules of this chapter were
# refined on these two data sets, so their figures are exploratory.
