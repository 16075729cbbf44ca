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
from functools import partial

import numpy as np
import pandas as pd

from biascal.book import grouped
from biascal.book.chapter import Chapter
from biascal.book.datasets.mixtures import load_mixtures
from biascal.book.figures.held_out import intervals_figure, trade_off_figure
from biascal.book.words import METHODS, heading
from biascal.models.manuscript.contaminated import contaminated_bounds
from biascal.models.manuscript.envelope import draw_refits
from biascal.models.manuscript.one_control import one_control_bounds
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
    "The {k} folds hold out {sizes} mixtures. The other {always} are never held out.",
    k=len(sizes),
    sizes=", ".join(map(str, sizes)),
    always=(folds < 0).sum(),
)
if published:
    source = "manuscript 3"
    counted = partial(chapter.claim, formula=grouped.study_folds, design=True)
    counted("m3-held-fewest", source, "Smallest held-out set", 15, sizes.min())
    counted("m3-held-most", source, "Largest held-out set", 16, sizes.max())

# %% [markdown]
# ## Four methods
#
# Table 4.1 lists the manuscript's four methods. The fitted ones estimate a composition by taking
# off the background and dividing by the efficiencies,
#
# $$\hat p_i\propto\max(0,\,Y_i/N-\eta h_i)/b_i.\tag{4.1}$$
#
# Each method is given a mixture's reads and batch, and is not told which taxa it holds.

# %%
chapter.table(
    """
    | Method | Learns from | Its intervals are |
    | :-- | :-- | :-- |
    | One control | one calibrator a batch | proved if counting is the only noise (Theorem 1.1) |
    | Contamination only | the other folds | model-based: Theorem 1.4 without its second step |
    | Dirichlet-multinomial | the other folds | model-based: Theorem 1.4, with fitted parameters |
    | Bootstrap envelope | the other folds | a sensitivity envelope, with no level |
    """,
    caption="The manuscript's methods, and what each can promise.",
)

# %% [markdown]
# The bootstrap envelope asks how much the answer depends on the luck of the training data. From
# the fitted Dirichlet-multinomial we draw a new training table, with the same recipes and depths,
# fit every parameter again, and repeat. For each taxon we keep the lowest lower limit and the
# highest upper limit of all the fits, the original among them. So the envelope always encloses the
# Dirichlet-multinomial's interval, and it can only widen as refits are added. That is why it has
# no level of its own.
#
# Table 4.2 scores the four methods, and Figure 4.1 shows their intervals. The manuscript averages
# widths over all taxa. An absent taxon has a very narrow interval, so that average mostly reflects
# how many taxa are absent. We give it only for comparison, beside the width over present taxa.

# %%
result = grouped.validate_grouped(controls, folds, refits, level, rng)
truth, scores = controls.nominal[result.held], result.scores
chapter.table(
    scores,
    "scores",
    "Held-out results. A set is empty if the model can explain the reads by no composition at all; "
    "that counts as a miss and has no width. The log-likelihood is that of the held-out reads at "
    f"their recipes. Over these mixtures, {(truth == 0).mean():.0%} of the taxa are absent.",
    columns=dict.fromkeys(
        ["n", "contained", "empty", "present_width", "mean_width", "median_l1", "mean_l1"], ""
    )
    | {"log_likelihood": ""},
)
chapter.figure(
    intervals_figure(result.predictions, truth),
    "held-out-intervals",
    "Held-out intervals for the taxa that are present. A sample is contained only if the "
    "intervals of its absent taxa, which are not drawn, reach zero as well.",
)
if published:
    for name, bounds in {"one-control": one_control_bounds, "dm": contaminated_bounds}.items():
        row, text = scores.loc[name], f"{METHODS[name]} on Brooks' mixtures: "
        headline = partial(chapter.headline, formula=[bounds, score])
        headline(f"manuscript-{name}-width", text + "width, present taxa", row.present_width, 3)
    headline("manuscript-dm-contained", text + "contained, of 78", row.contained)

# %% [markdown]
# Every prediction, every fit and every redrawn table is saved with the study's tables.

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
# poor one at every level (Figure 4.2).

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
    chapter.table(
        misses.rename(index=lambda name: name.replace("_", " "), level="taxon"),
        caption="The shares of held-out recipes that lie outside the bootstrap envelope.",
        digits=2,
        columns={"nominal": "Recipe", "estimate": "", "lower": "", "upper": ""},
    )
else:
    chapter.say("The envelope contains every held-out mixture.")

# %% [markdown]
# ## How much do the folds matter?
#
# Our rule for ties between groups is arbitrary. Breaking ties at random gives other splits that
# are just as valid, and the range of a result over them shows how many of its digits mean
# anything. No split is ever picked for its results.


# %%
NAMES = {
    "lowest_fraction": "Lowest contamination of a fold, %",
    "highest_fraction": "Highest contamination of a fold, %",
    "lowest_concentration": "Lowest concentration of a fold",
    "highest_concentration": "Highest concentration of a fold",
    "s1-12 estimate": "Atopobium in mixture s1-12, estimate",
    "s1-12 lower": "Atopobium in mixture s1-12, lower limit",
    "s1-12 upper": "Atopobium in mixture s1-12, upper limit",
    "s1-12 missed": "Misses of mixture s1-12",
}


def in_words(name):
    return NAMES.get(name) or heading(name)


def figures(validation):
    values = validation.figures()
    if published:  # the manuscript discusses one mixture by name
        row, taxon = data.samples[validation.held].get_loc("s1-12"), "Atopobium_vaginae"
        for name, part in asdict(validation.predictions["dm-envelope"]).items():
            values["dm-envelope", f"s1-12 {name}"] = part[row, data.taxa.get_loc(taxon)]
        inside = contained(validation.predictions["dm-envelope"], truth)[row]
        values["dm-envelope", "s1-12 missed"] = float(not inside)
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
        table.rename(index=in_words, level="figure").rename_axis(["method", "result"]),
        "splits",
        f"The range of each result over {splits + 1} valid splits, ours among them.",
        rows=30,
    )

# %%
if published:
    chapter.say(
        "The manuscript does not say which split it used. So apart from the one-control results, "
        "which need no folds, we cannot match its digits. We can only ask whether each of its "
        "numbers lies within the range that 21 splits give, and the table of claims says no more "
        "than that. It is a weak test where the range is wide: the manuscript finds 33 empty sets, "
        "and our own split {empty:.0f}.",
        empty=ours["contamination", "empty"],
    )
    source, one = "manuscript 5", scores.loc["one-control"]
    claim = partial(chapter.claim, formula=[one_control_bounds, score])
    claim("m5-one-width", source, "One control: width, all taxa", "0.056", one.mean_width)
    claim = partial(chapter.claim, formula=[contaminated_bounds, draw_refits, score])
    claim("m6-refits", "manuscript 6", "Bootstrap refits that converged", 500, converged)

    # The ranges are those of a full run at the default seed, so that a quick run can use them.
    reason = "The manuscript's folds are unknown. Brackets hold the range over 21 valid splits."
    for method, name, figure, spread in [
        ("contamination", "contained", 11, (8, 12)),
        ("contamination", "empty", 33, (33, 42)),
        ("contamination", "mean_width", "0.022", (0.0216, 0.0234)),
        ("contamination", "median_l1", "0.080", (0.0748, 0.0939)),
        ("contamination", "log_likelihood", "-9704.1", (-11411, -9637)),
        ("dm", "contained", 74, (72, 75)),
        ("dm", "empty", 0, (0, 0)),
        ("dm", "mean_width", "0.163", (0.161, 0.164)),
        ("dm", "median_l1", "0.077", (0.0697, 0.0903)),
        ("dm", "log_likelihood", "-1543.6", (-1574, -1538)),
        ("dm", "lowest_fraction", "0.301", (0.260, 0.304)),
        ("dm", "highest_fraction", "0.334", (0.329, 0.367)),
        ("dm", "lowest_concentration", "299.8", (276, 324)),
        ("dm", "highest_concentration", "374.1", (367, 439)),
        ("dm-envelope", "contained", 77, (74, 77)),
        ("dm-envelope", "mean_width", "0.189", (0.186, 0.190)),
        ("dm-envelope", "s1-12 estimate", "0.291", (0.271, 0.312)),
        ("dm-envelope", "s1-12 lower", "0.106", (0.0917, 0.127)),
        ("dm-envelope", "s1-12 upper", "0.469", (0.447, 0.499)),
        ("dm-envelope", "s1-12 missed", 1, (1, 1)),
    ]:
        key = f"m5-{method}-{name}".replace("_", "-").replace(" ", "-")
        text, value = f"{METHODS[method]}. {in_words(name)}", ours[method, name]
        claim(key, source, text, figure, value, "fold", reason=reason, spread=spread)

# %% [markdown]
# ## What this means

# %%
one, plain, dm, wide = scores.rename(columns={"empty": "rejected"}).itertuples()
chapter.say(
    "Of {dm.n} mixtures that the fit had not seen, intervals from one mock contain "
    "{one.contained}, and allowing for contamination makes that {plain.contained}. Allowing as "
    "well for variation between libraries makes it **{dm.contained}**. The price is width: for a "
    "taxon that is present, the average interval spans **{dm.present_width:.0%}** of the whole "
    "community, against {one.present_width:.0%} with one mock. Widening the intervals further, for "
    "the uncertainty of the fit itself, contains {wide.contained} at a width of "
    "{wide.present_width:.0%}.",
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
# likelihood. The manuscript chose its model after looking at its own data, so on those data
# any validation is exploratory. Nothing here speaks to other sample types, other laboratories, taxa
# outside the mixtures or absolute abundance. And an interval that holds may still be too wide to
# be of use.

# %%
chapter.claims()
