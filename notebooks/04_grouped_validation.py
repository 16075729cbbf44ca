# %% [markdown]
# # Mixtures that the model has not seen
#
# Any interval will contain the truth if it is wide enough, and any model looks good on the data
# that trained it. So we hide each mixture in turn, predict it from its reads alone, and ask two
# things together: **how often do the intervals contain the recipe, and how wide are they?**

# %% tags=["parameters"]
counts = None  # your table of reads; None takes the public data
nominal = None  # your table of known compositions
samples = None  # your sample sheet
batch = "Plate"  # the column of the sheet that names batches
example = False  # take the bundled simulated tables instead of the public data
level = 0.95
seed = 20261018
n_folds = 5
refits = 100  # parametric bootstrap refits for each fold
splits = 20  # other valid splits, to show how much the choice of folds matters
quick = False  # skip the other splits
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
from dataclasses import asdict

import numpy as np
import pandas as pd

from biascal.book import grouped
from biascal.book.chapter import Chapter
from biascal.book.datasets.mixtures import load_mixtures
from biascal.book.figures.held_out import intervals_figure, trade_off_figure
from biascal.options import check_level, check_sizes
from biascal.plate.scores import contained, covered, score

check_level(level)
check_sizes(n_folds=n_folds, refits=refits)
chapter = Chapter("04", output, jobs, scheduler)
rng = np.random.default_rng(seed)
data = load_mixtures(counts, nominal, samples, batch, example)
controls = data.controls
published = data.as_published and (level, n_folds, refits) == (0.95, 5, 100)
chapter.say("{about}", about=data.description)

# %% [markdown]
# ## Folds that do not leak
#
# A mixture and its twin on another plate are nearly the same observation, and training on one to
# predict the other would flatter the model. So mixtures that hold the same taxa form a group, and
# a group stays in one fold. We sort the groups by size and then by their pattern of taxa, and give
# each to the fold that is lightest so far. The calibrators always train. Only the recipes enter
# this rule, never the reads.

# %%
folds = grouped.study_folds(controls, n_folds)
sheet = pd.DataFrame({"batch": data.batches[controls.batch], "fold": folds}, data.samples)
chapter.keep(sheet, "folds")
sizes = np.bincount(folds[folds >= 0])
chapter.say(
    "The {k} folds hold out {sizes} mixtures, which leaves {always} in every training set.",
    k=len(sizes),
    sizes=", ".join(map(str, sizes)),
    always=(folds < 0).sum(),
)
if published:
    source, training = "manuscript 3", len(folds) - sizes
    chapter.claim("m3-held-fewest", source, "Smallest held-out set", 15, sizes.min())
    chapter.claim("m3-held-most", source, "Largest held-out set", 16, sizes.max())
    chapter.claim("m3-train-fewest", source, "Smallest training set", 64, training.min())
    chapter.claim("m3-train-most", source, "Largest training set", 65, training.max())

# %% [markdown]
# ## Four methods
#
# | method | trains on | its intervals are |
# | :-- | :-- | :-- |
# | `one-control` | one calibrator a batch | proved if counting is the only noise (Theorem 1) |
# | `contamination` | the other folds | model-based: the multinomial comparator, as fitted |
# | `dm` | the other folds | model-based: Theorem 4, with fitted parameters |
# | `dm-envelope` | the other folds | a sensitivity envelope, with no proved level |
#
# The fitted models estimate $\hat p_i\propto\max(0,\,Y_i/N-\eta h_i)/b_i$. Each is given a
# mixture's reads and batch, and is not told which taxa it holds.
#
# The envelope asks how much the answer depends on the luck of the training data. From the fitted
# DM we draw a new training table, with the same recipes and depths, fit every parameter again,
# and repeat. For each taxon we keep the lowest lower limit and the highest upper limit of all the
# fits, the original among them. So the envelope always encloses the `dm` interval, and it can
# only widen as refits are added: that is why it has no confidence level of its own.

# %%
result = grouped.validate_grouped(controls, folds, refits, level, rng)
truth, scores = controls.nominal[result.held], result.scores
chapter.table(
    scores.drop(columns="mean_l1"),
    "scores",
    "Held-out results. An empty set counts as a miss and has no width. The log-likelihood is that "
    "of the held-out reads at their nominal compositions, constants included.",
)
chapter.figure(
    intervals_figure(result.predictions, truth),
    "held-out-intervals",
    "Held-out intervals for the taxa that are present. A sample is contained only if the "
    "intervals of its absent taxa, which are not drawn, reach zero as well.",
)

# %% [markdown]
# With an output folder, we keep every prediction, every fit and every redrawn table.

# %%
predictions = pd.concat(
    {
        method: data.long(result.held, nominal=truth, **asdict(made), covered=covered(made, truth))
        for method, made in result.predictions.items()
    },
    names=["method"],
)
chapter.keep(predictions, "predictions")
fitted, redrawn = {}, {}
for number, fold in enumerate(result.fits):
    fitted[number, "contamination"] = data.parameter_table(fold.contamination.parameters)
    fitted[number, "dm"] = data.parameter_table(fold.dm.parameters)
    fitted[number, "dm-envelope"] = data.parameter_table(fold.refits.parameters)
    index = pd.MultiIndex.from_product([range(refits), data.samples[folds != number]])
    redrawn[number] = pd.DataFrame(np.vstack(fold.refits.tables), index, data.taxa)
chapter.keep(pd.concat(fitted, names=["fold", "method", "fit"]), "fits")
chapter.keep(pd.concat(redrawn, names=["fold", "fit", "sample"]), "redrawn-counts")
converged = sum(fold.refits.converged.sum() for fold in result.fits)
chapter.say("{converged} of {n} refits converged.", converged=converged, n=refits * len(sizes))

# %% [markdown]
# ## What containment costs
#
# Raising the level buys containment with width. If a method's model is wrong, the exchange is a
# poor one at every level.

# %%
curve = []
for tried in sorted({0.5, level, 0.999} | (set() if quick else {0.8, 0.99, 0.9999})):
    for method in grouped.METHODS:
        made = grouped.predict_held_out(controls, folds, result.fits, method, tried)
        curve.append({"method": method, "level": tried, **asdict(score(made, truth))})
curve = pd.DataFrame(curve)
chapter.keep(curve, "containment-by-level")
chapter.figure(
    trade_off_figure(curve, level),
    "containment-and-width",
    f"Containment against width as the level runs from {curve.level.min():.0%} to "
    f"{100 * curve.level.max():g}%. Large marks and the dashed line are at {level:.0%}.",
)

# %% [markdown]
# ## The mixtures that still escape
#
# A miss is evidence about the model, so we show the misses and leave the model as it is.

# %%
envelope = predictions.loc["dm-envelope"]
misses = envelope[~envelope.covered].drop(columns="covered")
if len(misses):
    chapter.table(misses, caption="Nominal shares that lie outside the envelope.", digits=2)
else:
    chapter.say("The envelope contains every held-out mixture.")

# %% [markdown]
# ## How much do the folds matter?
#
# Our rule for ties between groups is arbitrary. Breaking ties at random gives other splits that
# are just as valid, and the range of a figure over them shows how many of its digits mean
# anything. No split is ever picked for its results.


# %%
def figures(validation):
    values = validation.figures()
    if published:  # the manuscript discusses one mixture by name
        row, taxon = data.samples[validation.held].get_loc("s1-12"), "Atopobium_vaginae"
        for name, part in asdict(validation.predictions["dm-envelope"]).items():
            values["dm-envelope", f"s1-12 {name}"] = part[row, data.taxa.get_loc(taxon)]
    return values


ours = figures(result)
if quick or not splits:
    chapter.say("This run leaves the other splits out.")
else:
    others = grouped.other_splits(controls, splits, n_folds, refits, level, rng)
    spread = pd.concat([ours, *map(figures, others)], axis="columns").sort_index()
    table = pd.DataFrame(
        {"ours": ours, "lowest": spread.min(axis=1), "highest": spread.max(axis=1)}
    )
    chapter.table(
        table, "splits", f"Each figure's range over {splits + 1} splits, ours among them.", 30
    )

# %%
if published:
    chapter.say(
        "### Beside the manuscript\n\nThe one-control figures need no folds, and must match to the "
        "digits printed. The manuscript's folds are not published, so each other figure is allowed "
        "the range that it takes over 21 splits at the default seed."
    )
    source, one = "manuscript 5", scores.loc["one-control"]
    chapter.claim("m5-one-contained", source, "One control: contained", 4, one.contained)
    chapter.claim("m5-one-width", source, "One control: mean width", "0.056", one.mean_width)
    chapter.claim("m5-one-l1", source, "One control: median L1 error", "0.126", one.median_l1)
    chapter.claim("m5-one-empty", source, "One control: empty sets", 0, one["empty"])
    chapter.claim("m6-refits", "manuscript 6", "Bootstrap refits converged", 500, converged)

    ours["contamination", "nonempty"] = len(truth) - ours["contamination", "empty"]
    ours["dm-envelope", "s1-12 rival"] = envelope.estimate["s1-12", "Prevotella_bivia"]
    titles = {"contamination": "Contamination only", "dm": "DM", "dm-envelope": "Envelope"}
    for method, name, claim, figure, tolerance in [
        ("contamination", "contained", "contained", 11, 4),
        ("contamination", "mean_width", "mean width", "0.022", 0.002),
        ("contamination", "median_l1", "median L1 error", "0.080", 0.02),
        ("contamination", "empty", "empty sets", 33, 9),
        ("contamination", "nonempty", "sets that are not empty", 45, 9),
        ("contamination", "log_likelihood", "held-out log-likelihood", "-9704.1", 1800),
        ("dm", "contained", "contained", 74, 3),
        ("dm", "mean_width", "mean width", "0.163", 0.003),
        ("dm", "median_l1", "median L1 error", "0.077", 0.021),
        ("dm", "empty", "empty sets", 0, 0),
        ("dm", "log_likelihood", "held-out log-likelihood", "-1543.6", 36),
        ("dm-envelope", "contained", "contained", 77, 3),
        ("dm-envelope", "mean_width", "mean width", "0.189", 0.004),
        ("dm-envelope", "median_l1", "median L1 error", "0.077", 0.021),
        ("dm-envelope", "empty", "empty sets", 0, 0),
        ("dm-envelope", "s1-12 estimate", "Atopobium in s1-12, estimate", "0.291", 0.041),
        ("dm-envelope", "s1-12 rival", "Prevotella in s1-12, estimate", "0.709", 0.041),
        ("dm-envelope", "s1-12 lower", "Atopobium in s1-12, lower limit", "0.106", 0.035),
        ("dm-envelope", "s1-12 upper", "Atopobium in s1-12, upper limit", "0.469", 0.052),
    ]:
        key = f"m5-{method}-{name}".replace("_", "-").replace(" ", "-")
        claim, reason = f"{titles[method]}: {claim}", "Other folds; the range over 21 splits."
        chapter.claim(key, source, claim, figure, ours[method, name], "fold", tolerance, reason)
    missed = ~contained(result.predictions["dm-envelope"], truth)
    named = (data.samples[result.held][missed] == "s1-12").sum()
    chapter.claim(
        "m5-s1-12-missed", source, "Envelope: misses of s1-12", 1, named, "fold", 0, reason
    )

# %% [markdown]
# ## What this means

# %%
one, plain, dm, wide = scores.rename(columns={"empty": "rejected"}).itertuples()
chapter.say(
    "Of {dm.n} held-out mixtures, one control contains {one.contained}. Allowing for contamination "
    "alone contains {plain.contained}, and finds {plain.rejected} whose reads no composition "
    "could explain, were that model right. Allowing for variation as well contains "
    "**{dm.contained}**, at a mean width of **{dm.mean_width:.3f}** against {one.mean_width:.3f}. "
    "The envelope contains {wide.contained}, at {wide.mean_width:.3f}. A width of 0.1 is ten "
    "percentage points of abundance.",
    one=one,
    plain=plain,
    dm=dm,
    wide=wide,
)

# %% [markdown]
# **Limits.** These counts measure agreement with recipes. They are not coverage in repeated
# experiments: the folds share training data and the mixtures share stocks, so neither the counts
# nor the summed log-likelihoods make a significance test. The fitted models also train on many
# more mixtures than the one-control method does, so not all of the difference is owed to the
# likelihood. The manuscript chose its model after looking at its data, which makes a validation
# on those data exploratory. Nothing here speaks to other sample types, other laboratories, taxa
# outside the mixtures or absolute abundance. And an interval that holds may still be too wide to
# be of use.
