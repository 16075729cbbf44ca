# %% [markdown]
# # Differential bias as a regression
#
# A mock measures the bias of its own few members. Specimens that were measured more than once
# reach every taxon in them, at the price of learning only how protocols differ from each other.
# Michael McLaren's slides of 4 October 2019 cast this as a regression, and try two ways to fit it.
# **Do their figures reproduce, and which fits and tests can be trusted?**

# %% tags=["parameters"]
seed = 20261018
quick = False  # fewer random labels, folds and simulations; every claim is still made
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from biascal import compare
from biascal.book.chapter import Chapter
from biascal.book.figures import differential
from biascal.book.regression import checks
from biascal.book.regression.simulate import crossed, simulate
from biascal.io.costea import phase2, phase2_libraries
from biascal.plots import comparison
from biascal.regression.design import build_design
from biascal.regression.estimators import ESTIMATORS, cross_validate, unit_folds
from biascal.regression.formula import parse
from biascal.regression.solution import Data

chapter = Chapter("07", output, jobs, scheduler)
rng = np.random.default_rng(seed)
compare = partial(compare, seed=seed, draws=20 if quick else 400)
PLAIN = "0 + Specimen + Protocol"


def wide(result):
    return result.coefficients.pivot(index="term", columns="taxon", values="estimate")


# %% [markdown]
# ## The model
#
# Protocol $P$ sees a specimen's composition $A$ as $A\cdot B^{(P)}$, up to a constant. In the
# ratio of two protocols' views $A$ cancels, and $B^{(P)}/B^{(R)}$ is left: the *differential
# bias*. On the log scale, sample $i$ and taxon $j$ have
#
# $$\log O_{ij}=a_i+\sum_k X_{ik}R_{kj}+\varepsilon_{ij}.$$
#
# $X$ codes a formula such as `0 + Specimen + Protocol`. The first rows of $R$ are the specimens as
# the reference protocol sees them, and the others are bias. The free level $a_i$ says that only
# ratios carry information, so each row of $R$ is reported centred over the taxa.
#
# ## The table
#
# Costea et al. (2017) had two stool specimens extracted by three protocols in four labs. As on the
# slides, a taxon counts as present in a specimen if it has over 1,000 reads there. A *cell* is one
# protocol in one lab.

# %%
runs, libraries = phase2(), phase2_libraries()
sheet, taxa = runs.sheet, runs.counts.columns
present = runs.counts.groupby(sheet.Specimen).sum() > 0
chapter.say(
    "The table has {reads:,.0f} reads of {taxa} taxa, of which {both} are in both specimens. Its "
    "{runs} runs come from {libraries} libraries in {cells} cells.",
    reads=runs.counts.to_numpy().sum(),
    taxa=len(taxa),
    both=present.all().sum(),
    runs=len(sheet),
    libraries=sheet.Library.nunique(),
    cells=sheet.Cell.nunique(),
)
source = "slides, Phase 2 data"
for column, published in {"Lab": 4, "Protocol": 3, "Specimen": 2}.items():
    chapter.claim(f"s-{column.lower()}s", source, f"{column}s", published, sheet[column].nunique())
in_cell = {"1-H": 8, "1-Q": 9, "1-W": 6, "6-H": 6, "6-Q": 6, "6-W": 6, "9-H": 6, "9-Q": 10}
for cell, published in (in_cell | {"15-H": 6, "15-Q": 12, "15-W": 7}).items():
    found = (sheet.Cell == cell).sum()
    chapter.claim(f"s-runs-{cell}", source, f"Runs in cell {cell}", published, found)
first_lab = sheet[sheet.Lab == "1"]
for pair, published in {"HA": 4, "HB": 4, "QA": 6, "QB": 3, "WA": 3, "WB": 3}.items():
    text = f"Runs of lab 1, protocol {pair[0]}, specimen {pair[1]}"
    found = (first_lab.Protocol + first_lab.Specimen == pair).sum()
    chapter.claim(f"s-runs-1-{pair}", source, text, published, found)

# %% [markdown]
# ## Least squares
#
# The first estimator takes logs of the counts plus one, centres each sample over the taxa that are
# present in it, and minimises the squared residuals. The slides fit lab 1 and show three taxa.
# Their solution is the one of least norm, which prints 0 for whatever the data leave open. mOTU2
# is absent from specimen A, so `compare` leaves that coefficient empty; it is read as 0 here only
# to meet the slides.

# %%
squares = compare(runs.counts.loc[first_lab.index], first_lab, PLAIN, model="least-squares")
least_norm = wide(squares).fillna(0)
printed = {
    "SpecimenA": ["0.965", "0.000", "-0.304"],
    "SpecimenB": ["0.511", "1.077", "0.357"],
    "ProtocolQ": ["0.456", "0.020", "-0.232"],
    "ProtocolW": ["0.367", "0.063", "-0.134"],
}
for term, values in printed.items():
    for number, published in enumerate(values, 1):
        text, found = f"Least squares, mOTU{number}, {term}", least_norm.at[term, taxa[number - 1]]
        chapter.claim(f"s-ls-{number}-{term}", "slides, complm", text, published, found)

# %% [markdown]
# ## The multinomial model
#
# The second estimator drops $\varepsilon$ and takes the counts as multinomial. The slides use R's
# `nnet`, which starts with all taxa equally likely and gives up after 100 iterations. The
# likelihood is concave, so Newton's method can check how far that got. `nnet` counts a parameter
# for every taxon and column, present or not; the claims count as it does.

# %%
fits = [compare(runs.counts, sheet, f, model="multinomial") for f in (PLAIN, PLAIN + " + Lab")]
optimum = np.array([fit.fit["neg_log_likelihood"] for fit in fits])
columns = np.array([fit.coefficients.term.nunique() for fit in fits])
free = columns * (len(taxa) - 1)
left = len(sheet) * (len(taxa) - 1) - free
ratio = fits[1].fit["likelihood_ratio"]["Lab"]["statistic"]
start = runs.counts.to_numpy().sum() * np.log(len(taxa))
trace = [3170291.741136, 3157522.534885, 3138826.782369, 3089259.774705, 3049018.610474]
trace += [3025528.398309, 3015826.458654, 3013122.607025, 3003711.712341, 2996230.167348]
deviances = [5992460, 5955625]

source = "slides, nnet"
for name, text, published, found in [
    ("weights", "Weights of the network", 630, (columns[0] + 1) * len(taxa)),
    ("free", "Weights that are free", 500, free[0]),
    ("start", "Negative log-likelihood at the start", "3639147.373960", start),
    ("trace", "Printed iterations that lie above the optimum", 10, sum(trace > optimum[0])),
    ("above", "Final deviances that lie above the optimum", 2, sum(deviances > 2 * optimum)),
    ("df-plain", "Residual degrees of freedom without Lab", 9750, left[0]),
    ("df-lab", "Residual degrees of freedom with Lab", 9375, left[1]),
    ("df-test", "Degrees of freedom of Lab", 375, left[0] - left[1]),
    ("p", "Chi-square p-value of Lab", 0, chdtrc(left[0] - left[1], ratio)),
]:
    chapter.claim(f"s-nnet-{name}", source, text, published, found)
chapter.say(
    "The optimum is **{plain:.3f}** without Lab and **{lab:.3f}** with it. The slides' first fit "
    "stopped **{short:,.0f}** units of log-likelihood short.",
    plain=optimum[0],
    lab=optimum[1],
    short=trace[-1] - optimum[0],
)

# %% [markdown]
# Everything else that the slides print from these fits describes a point on one optimiser's path,
# and not the data. Here it is beside the optimum, with coefficients relative to mOTU1. Where a
# taxon is absent from a specimen, the true coefficient is minus infinity and ours is empty.

# %%
unconverged = {"kind": "not-reproducible", "reason": "The slides' fit had not converged."}
for name, text, published, found in [
    ("final", "Final negative log-likelihood", "2996230.167348", optimum[0]),
    ("deviance-plain", "Residual deviance without Lab", deviances[0], 2 * optimum[0]),
    ("deviance-lab", "Residual deviance with Lab", deviances[1], 2 * optimum[1]),
    ("ratio", "Likelihood-ratio statistic of Lab", "36835.61", ratio),
]:
    chapter.claim(f"s-nnet-{name}", source, text, published, found, **unconverged)
relative = wide(fits[0]).sub(wide(fits[0])[taxa[0]], axis=0)
printed = {
    "SpecimenA": ["-3.375", "-2.002", "-1.153"],
    "SpecimenB": ["0.235", "-1.258", "-3.941"],
    "ProtocolQ": ["0.415", "0.098", "0.345"],
    "ProtocolW": ["1.010", "0.476", "-0.115"],
}
flipped = 0
for term, values in printed.items():
    for number, published in enumerate(values, 2):
        text, found = f"Multinomial, mOTU{number}, {term}", relative.at[term, taxa[number - 1]]
        chapter.claim(f"s-nnet-{number}-{term}", source, text, published, found, **unconverged)
        flipped += float(published) * found < 0
chapter.say("At the optimum, **{n}** of these coefficients have the other sign.", n=flipped)

# %% [markdown]
# ## Can the test be trusted?
#
# The slides' likelihood-ratio test gives Lab a p-value of 0. A test is only worth something if it
# stays quiet when there is nothing to find, so split the real runs into two groups by lot and test
# that label.
#
# `compare --test` uses permutations under every model. It fits the model without the term, and
# moves the term's labels among *units*, each of which stays whole. The unit matters: a label that
# is given to whole cells must be moved among whole cells.

# %%
design = build_design(parse(PLAIN), sheet)
data = Data(runs.counts.to_numpy(), np.ones(runs.counts.shape, dtype=bool))
units = {"run": np.arange(len(sheet))}
units |= {column.lower(): pd.factorize(sheet[column])[0] for column in ("Library", "Cell")}
trials, few = (10, 5) if quick else (1000, 100)

chi_square = checks.likelihood_ratio_p_values(design, data, units["run"], 5 if quick else 40, rng)
permuted = partial(checks.random_label_p_values, design, data, rng=rng)
right = {f"by {name}": permuted(unit, unit, trials) for name, unit in units.items()}
wrong = {f"by {name}": permuted(units[name], units["run"], few) for name in ("library", "cell")}
tests = {("likelihood ratio", "by run"): chi_square}
tests |= {("permuting runs", given): p for given, p in wrong.items()}
tests |= {("permuting the labelled unit", given): p for given, p in right.items()}
rejected = pd.DataFrame(
    [(*key, len(p), (p <= 0.05).sum()) for key, p in tests.items()],
    columns=["test", "label given", "labels", "rejected at 5%"],
)
chapter.table(rejected, "random-labels", "Tests of labels that mean nothing, on the real counts.")
chapter.figure(
    differential.p_values(
        {
            "The labelled unit is permuted": right,
            "Runs are taken as independent": wrong | {"by run, likelihood ratio": chi_square},
        }
    ),
    "random-labels",
    "Rejections of random labels, by what the label was given to. A valid test stays on or below "
    "the diagonal.",
)
chapter.say(
    "The counts vary {dispersion:.0f} times as much as a multinomial's, and the likelihood-ratio "
    "test calls **{n} of {tries}** random labels significant. Permuting the right unit rejects "
    "**{low:.1%} to {high:.1%}**.",
    dispersion=fits[0].fit["dispersion"],
    n=(chi_square <= 0.05).sum(),
    tries=len(chi_square),
    low=min((p <= 0.05).mean() for p in right.values()),
    high=max((p <= 0.05).mean() for p in right.values()),
)

# %% [markdown]
# ## Four estimators side by side
#
# The slides close by asking for a model with both kinds of noise. There are two here, and they
# share one likelihood: Poisson reads with a free level for each sample are multinomial reads.
#
# | estimator | counting noise | multiplicative noise | zeros | bias terms | intervals |
# | :-- | :-- | :-- | :-- | :-- | :-- |
# | least squares | no | equal for all taxa | pseudocount | free, or ridge | bootstrap |
# | multinomial | yes | no | as counted | free, or ridge | bootstrap |
# | Poisson, random effects | yes | by taxon | as counted | free, or ridge | approximate posterior |
# | logistic-normal (default) | yes | by taxon | as counted | shrunk | approximate posterior |
#
# Specimens' own compositions are never shrunk. From here on, repeated runs of a library are summed.
# Each estimator predicts libraries that it has not seen, with and without a bias for each cell.

# %%
counts = libraries.counts.to_numpy()
merged = Data(counts, np.ones(counts.shape, dtype=bool))
formulas = {"protocol": PLAIN, "cell": "0 + Specimen + Cell"}
designs = {name: build_design(parse(text), libraries.sheet) for name, text in formulas.items()}
folds = unit_folds(designs["cell"], np.arange(len(counts)), rng) % (2 if quick else 5)
errors = {
    (bias, model): checks.held_out_errors(fit, designs[bias], merged, folds).mean()
    for bias in (["protocol"] if quick else designs)
    for model, fit in ESTIMATORS.items()
}
none = designs["protocol"].with_terms(bias=())
baseline = checks.held_out_errors(ESTIMATORS["logistic-normal"], none, merged, folds).mean()
errors = pd.DataFrame({("none", "logistic-normal"): baseline, **errors}).T
chapter.table(
    errors.rename_axis(["bias by", "estimator"]),
    "held-out",
    "Mean errors on held-out libraries: L1 distance, lost log-likelihood per read, and the root "
    "mean square of log ratios.",
    digits=2,
)

# %%
results = {m: compare(libraries.counts, libraries.sheet, PLAIN, model=m) for m in ESTIMATORS}
default = results.pop("logistic-normal")
bias = wide(default).loc[default.bias_terms].to_numpy()
panels = {m: (bias, wide(fit).loc[fit.bias_terms].to_numpy()) for m, fit in results.items()}
chapter.figure(
    differential.agreement(panels, "Fold bias by the logistic-normal model", "Fold bias"),
    "estimators",
    "The bias of protocols Q and W against H for every taxon, by each estimator.",
)
chapter.figure(
    comparison.coefficients(default, taxa=20),
    "coefficients",
    "The most clearly biased taxa, with the default model's 95% intervals. They are model-based, "
    "and hold for these four labs only: the next chapter shows why.",
)
chapter.keep(default.coefficients, "coefficients")

# %% [markdown]
# **Reading.** What the formula holds matters far more than which estimator fits it. Each does best
# near its own loss: the multinomial fits the abundant taxa that decide L1, and least squares fits
# log ratios. The default predicts no better than the others, and pulls the noisiest taxa towards no
# bias. It is the default for its intervals, and for needing no pseudocount.
#
# A ridge on the multinomial model's bias terms can be chosen by cross-validation. Holding out
# libraries asks how well the bias carries over to more libraries from the same cells; holding out
# cells asks how well it carries over to another lab.

# %%
cells = pd.factorize(libraries.sheet.Cell)[0]
held = {"cells": cells} if quick else {"libraries": np.arange(len(counts)), "cells": cells}
multinomial, rows = ESTIMATORS["multinomial"], {}
for name, unit in held.items():
    penalties, losses = cross_validate(multinomial, designs["protocol"], merged, unit, rng)
    best = penalties[losses.argmin()]
    sizes = [
        multinomial(designs["protocol"], merged, p).parameters.bias.std() for p in (best, 1e-3)
    ]
    rows[name] = {"penalty": best, "share of the bias kept": sizes[0] / sizes[1]}
chapter.table(pd.DataFrame(rows).T.rename_axis("held out"), "ridge", digits=2)

# %% [markdown]
# ## Do the intervals cover?
#
# Real data have no known bias, so simulate: two specimens, three protocols, four libraries of each,
# and 60 taxa. Taxa differ in their noise, depths vary tenfold, and 15% of taxa are absent from
# each specimen.

# %%
plan = crossed(4, Specimen=2, Protocol=3)
layout, names = build_design(parse(PLAIN), plan), [f"taxon{n:02}" for n in range(60)]
settings = {
    "usual": {},
    "rare taxa": {"depth": 1000, "spread": 2.0},
    "very noisy": {"depth": 2000, "noise": 1.0},
}
rows = []
for name, setting in settings.items():
    for _ in range(1 if quick else 25):
        table, truth = simulate(layout, rng, **setting)
        fit = compare(pd.DataFrame(table, plan.index, names), plan, PLAIN)
        own = fit.coefficients[fit.coefficients.term.isin(fit.bias_terms)]
        truth = pd.DataFrame(truth, layout.coefficients[0], names)
        rows.append((name, (table == 0).mean(), *checks.coverage(own, truth)))
covered = pd.DataFrame(rows, columns=["setting", "zeros", "covered", "median width"])
chapter.table(
    covered.groupby("setting", sort=False).mean(),
    "coverage",
    "The default 95% intervals for bias, with widths in natural logs.",
    digits=2,
)

# %% [markdown]
# ## What this means

# %%
chapter.say(
    "The slides' least-squares table reproduces, but their multinomial fits had not converged. "
    "Their likelihood-ratio test calls **{n} of {tries}** random labels significant, where "
    "permuting the right unit rejects at most {high:.1%}. The default intervals cover "
    "{covered:.0%} in simulation.",
    n=(chi_square <= 0.05).sum(),
    tries=len(chi_square),
    high=max((p <= 0.05).mean() for p in right.values()),
    covered=covered.covered.mean(),
)

# %% [markdown]
# **Limits.** These simulations draw from the kind of model that is fitted, so they check the
# approximations and not the model. The random labels do use real counts, but they show only that
# the test is not too eager; they say nothing of its power.
