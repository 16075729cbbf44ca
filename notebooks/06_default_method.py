# %% [markdown]
# # Intervals that hold at about half the width
#
# The last chapters leave a poor choice. One control gives narrow intervals that nearly always
# miss. The Dirichlet-multinomial (DM) holds, but it needs dozens of mixtures and is 16 points
# wide. A laboratory has one to three mocks. **Can we get intervals that hold, that are narrower,
# and that need only those few?**
#
# The method of this chapter is the default of `biascal calibrate`. **We designed it after seeing
# the Brooks data** and the other public sets of this report, so its figures on them are
# exploratory. That is why the chapter also damages those data, and simulates plates that break
# the method's assumptions.

# %% tags=["parameters"]
level = 0.95
seed = 20261018
splits = 20  # other valid splits of the Brooks mixtures
plates = 100  # simulated plates for each design
quick = False  # fewer splits and plates
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
from dataclasses import replace

import numpy as np
import pandas as pd

import biascal
from biascal.book.chapter import Chapter
from biascal.book.datasets.plates import brooks, costea
from biascal.book.figures.curves import curves
from biascal.book.simulation.containment import score_designs
from biascal.book.simulation.plates import PlateDesign
from biascal.models.base import Settings
from biascal.models.conformal import ConformalFit, conformity_scores
from biascal.models.libraries import libraries
from biascal.plate.folds import ALWAYS_TRAINS, grouped_folds
from biascal.plate.holdout import held_out
from biascal.plate.reading import read_plate
from biascal.plate.scores import judge
from biascal.plots.plate import before_and_after
from biascal.simplex import closure, l1_distance, perturb

chapter = Chapter("06", output, jobs, scheduler)
rng = np.random.default_rng(seed)
splits, plates = (1, 2) if quick else (splits, plates)
tables = brooks()
given = read_plate(tables["counts"], tables)
plate, folds = given.controls, grouped_folds(given.controls.nominal)

# %% [markdown]
# ## The model
#
# The DM has one concentration for two jobs. It must reach the rare burst of stray reads, so it
# overstates the everyday noise. We give each job its own term. Sample $s$ of batch $b$ holds a
# share $p_{si}$ of taxon $i$, and its reads are
#
# $$Y_{si}\sim\text{Poisson}\left(N_s\,p_{si}\,e^{\beta_i+\delta_{bi}+\epsilon_{si}}
#   + S_{si}\right).$$
#
# | term | what it is | how it is learned |
# | :-- | :-- | :-- |
# | $\beta_i$ | log efficiency | from all controls |
# | $\delta_{bi}\sim N(0,\tau^2)$ | a batch's departure | $\tau$ is averaged over, by its evidence |
# | $\epsilon_{si}\sim N(0,\sigma_{bi}^2)$ | multiplicative noise | from residuals; pooled |
# | $S_{si}$ | stray reads, log-logistic | from taxa that the controls lack |
#
# Averaging over $\tau$ pools like plates and keeps unlike protocols apart. The variances
# $\sigma_{bi}^2$ are an overall level times a factor for the batch and one for the taxon, each
# shrunk towards 1. Where the controls supply fewer than four degrees of freedom, an assumed
# s.d. of 0.19 makes up the rest: one control cannot measure its own noise.
#
# **From reads to a band.** Let $W_i$ be the reads of taxon $i$ over its fitted efficiency. Its
# log odds are $\log W_i-\log\sum_{j\ne i}W_j$. Noise and the fit's error multiply each $W_j$ by a
# log-normal whose covariance $C$ we know. The sum of the others then has relative variance
#
# $$v_i=\frac{\sum_{j,k\ne i}m_jm_k\,(e^{C_{jk}}-1)}{\left(\sum_{j\ne i}m_j\right)^2},
#   \qquad m_j=W_je^{C_{jj}/2},$$
#
# and we replace it by the log-normal with those two moments, whose log has variance
# $\log(1+v_i)$. So the error of the log odds is about normal, with a variance in closed form.
# Because the scale of $C$ is estimated, the multiplier is the studentised maximum modulus over
# the taxa. Counting error and strays are skewed, and each adds its own distance to either side.
# No draw is needed, and the cost is linear in the taxa that no control holds.
#
# These are approximations, and the intervals are **model-based**. What follows tests them.
#
# ## Beside the other methods
#
# The folds are those of chapter 4. We add metacal's estimator, which is least squares on centred
# log ratios for each plate and has no intervals for a sample.


# %%
def scores(plate, folds, method="default", level=level):
    predicted = held_out(plate, folds, Settings(method, level), np.random.default_rng(seed))
    return judge(predicted, plate.nominal[folds != ALWAYS_TRAINS]).summary()


def metacal_errors(held):
    counts, sheet = tables["counts"].loc[given.mock_ids], tables["samples"].loc[given.mock_ids]
    known = {"nominal": tables["nominal"].loc[counts.index[~held]], "model": "least-squares"}
    fit = biascal.compare(counts[~held], sheet[~held], "0 + Plate", draws=20, **known)
    logs = fit.coefficients.pivot(index="term", columns="taxon", values="estimate")
    efficiency = np.exp(logs.loc["Plate" + sheet.Plate[held], counts.columns].to_numpy())
    return l1_distance(perturb(counts[held].to_numpy(), 1 / efficiency), plate.nominal[held])


methods = ["one-control", "contamination", "dm", "dm-envelope", "conformal", "default"]
rows = {name: scores(plate, folds, name) for name in methods if not (quick and "-e" in name)}
errors = np.concatenate([metacal_errors(folds == fold) for fold in range(folds.max() + 1)])
rows["metacal"] = {"n": len(errors), "median_l1": np.median(errors), "mean_l1": errors.mean()}
side_by_side = pd.DataFrame(rows).T.rename_axis("method")
chapter.table(side_by_side, "methods", "Held-out Brooks mixtures, all taxa at once.")

# %% [markdown]
# A method should also keep its promise at other levels, and on other valid splits.

# %%
tried = (level,) if quick else sorted({0.5, 0.8, 0.9, level, 0.99})
curve = pd.DataFrame(
    {"method": name, "level": each, **scores(plate, folds, name, each)}
    for name in ("default", "dm", "one-control")
    for each in tried
)
curve["share contained"], curve["mean width"] = curve.contained / curve.n, curve.mean_width
chapter.keep(curve, "containment-by-level")
chapter.figure(
    curves(curve, "mean width", {"share contained": level}, "method"),
    "containment-and-width",
    f"Containment against width at levels {', '.join(f'{each:g}' for each in tried)}, from left "
    f"to right. The dashed line is at {level:g}.",
)
others = pd.DataFrame(scores(plate, grouped_folds(plate.nominal, rng=rng)) for _ in range(splits))
spread = (
    others.drop(columns=["n", "empty"]).agg(["min", "median", "max"]).rename_axis("over splits")
)
chapter.table(spread, "splits", f"The default method on {splits} other splits.")

# %% [markdown]
# ## With one or two controls, and with damaged data
#
# Each plate has one mixture of all seven taxa. First we train on those two alone, and then on
# each for its own plate. After that we return to the five folds, and damage the reads.

# %%
complete = (plate.nominal > 0).all(axis=1)
only_complete = np.where(complete, ALWAYS_TRAINS, 0)
own_plates = [plate.batch == number for number in range(plate.n_batches)]
alone = pd.DataFrame(scores(plate[own], only_complete[own]) for own in own_plates)


def damaged(reads):
    return replace(plate, mocks=libraries(np.round(reads), plate.batch))


reads, present = plate.counts, plate.nominal > 0
dropout = reads.copy()
dropout[complete.argmax(), 0] = 0
extra_noise = np.exp(rng.normal(0, np.sqrt(3) * 0.15, reads.shape))  # 0.15 becomes 0.3
trials = {
    "two full controls": scores(plate, only_complete),
    "one control, each plate alone": {
        **alone[["n", "contained"]].sum(),
        "mean_width": np.average(alone.mean_width, weights=alone.n),
    },
    "ten times the strays": scores(damaged(np.where(present, reads, 10 * reads)), folds),
    "twice the noise": scores(damaged(reads * extra_noise), folds),
    "a dropout in one of two controls": scores(damaged(dropout), only_complete),
}
trials = pd.DataFrame(trials).T[["n", "contained", "mean_width"]].rename_axis("trial")
chapter.table(trials, "trials", "The default method under strain, with the same priors.")

# %% [markdown]
# ## Another study: percentages, in stool
#
# In Phase 3 of Costea et al. (2017) a mock of ten was added to stool and run under three
# protocols. The table holds percentages, and the mock is a small part of most samples. We score
# the shares within the ten, holding out a tenth of the samples at a time.

# %%
spiked = biascal.validate(**costea(), level=level)
chapter.table(spiked.validation, "costea", "Held-out samples of Phase 3, with protocol as batch.")
chapter.figure(
    before_and_after(spiked.predictions), "costea", "Phase 3: each point is a member in a sample."
)

# %% [markdown]
# ## How many controls does a plate need?
#
# We simulate plates with an even mock of eight, 30,000 reads and three levels of noise.

# %%
sizes = (1, 3, 10) if quick else (1, 2, 3, 5, 10, 60)
designs = [PlateDesign(n, samples=20, noise=sd) for sd in (0.05, 0.15, 0.3) for n in sizes]
planning = score_designs(designs, plates, rng).assign(
    controls=[design.controls for design in designs],
    noise=[f"noise {design.noise}" for design in designs],
)
chapter.keep(planning[["controls", "noise", "contained", "error", "width"]], "planning")
chapter.figure(
    curves(planning, "controls", {"width": None, "contained": level}, "noise", log=["controls"]),
    "planning",
    f"Mean width and containment over {plates} plates of 20 samples for each point.",
)
widths = planning.pivot(index="noise", columns="controls", values="width")
chapter.table(widths, caption="Mean width by the number of controls.", digits=2)

# %% [markdown]
# **Reading.** The second control matters most, because it replaces an assumed noise with a
# measured one, which may be larger. Past five, little changes: what remains is the sample's own
# noise.
#
# ## Plates that we have not seen
#
# From three mocks of eight at a noise of 0.15, we change one thing at a time. The last five
# designs break the model. `benchmarks/calibration_validity.py` crosses the factors in full.

# %%
usual = PlateDesign(samples=20)
changes = {
    "the usual plate": {},
    "3 taxa": {"members": 3},
    "50 taxa": {"members": 50},
    "500 reads": {"depth": 500},
    "a million reads": {"depth": 10**6},
    "ten times the strays": {"stray_share": 0.003},
    "noise 0.5": {"noise": 0.5},
    "292 unmeasured taxa": {"others": 292},
    "each member at 1%": {"others": 292, "member_share": 0.08},
    "one mock in each of three runs": {"batches": 3, "batch_sd": 0.1},
    "a run with no mock": {"batches": 4, "batch_sd": 0.1},
    "heavy-tailed noise": {"law": "heavy-tailed"},
    "Dirichlet noise": {"law": "dirichlet"},
    "correlated noise": {"law": "correlated"},
    "one control at noise 0.5": {"controls": 1, "noise": 0.5},
    "samples drift from mocks by 0.2": {"drift": 0.2},
}
grid = score_designs([replace(usual, **change) for change in changes.values()], plates, rng)
grid.index = pd.Index(changes, name="design")
shown = ["contained", "error", "width", "panel_contained", "panel_width", "unmeasured"]
chapter.table(
    grid[shown],
    "designs",
    "Containment of all taxa, with its standard error and the members' mean width; the same "
    "within the panel of measured taxa; and the coverage of one unmeasured taxon at a time.",
    digits=2,
)

# %% [markdown]
# **Reading.** A taxon outside the mocks has an unknown efficiency. Its interval is wide, and that
# widens the members' whole-sample intervals, while those within the panel stay tight. No method
# can see a difference between mocks and samples, so the last design fails.
#
# ## When the label is wrong
#
# An error in the nominal values is the same in every replicate, so replicates cannot reveal it
# and must not shrink it. Here the true mock is off by 15% in each member.

# %%
mislabelled = [replace(usual, controls=n, noise=0.05, nominal_error=0.15) for n in (3, 60)]
assumed = {sd: score_designs(mislabelled, plates, rng, sd).set_axis([3, 60]) for sd in (0, 0.15)}
assumed = pd.concat(assumed, names=["--nominal-error", "controls"])
chapter.table(assumed[["contained", "width"]], "nominal-error", "At a noise of 0.05.", digits=2)

# %% [markdown]
# ## A guarantee with fitted parameters
#
# `--method conformal` splits the controls. One part fits the point estimate $\hat p$. From the
# other it takes $n$ controls of distinct compositions, and scores each by
#
# $$r=\max_i\lvert g(\hat p_i)-g(p_i)\rvert,$$
#
# where $g$ is a logit, cushioned so that it is finite at 0 and 1. Let $q$ be the $k$-th smallest
# score, with $k=\lceil(n+1)(1-\alpha)\rceil$. Taxon $i$ of a target gets the interval
# $g^{-1}(g(\hat p_i)\pm q)$.
#
# **Theorem.** Suppose that, given the fit, the target and the $n$ scored controls are
# exchangeable. Then all of the target's intervals hold at once with probability at least
# $1-\alpha$.
#
# *Proof.* Since $g$ increases, all intervals hold exactly when the target's score $r_0$ is at
# most $q$. The fit is fixed, so the $n+1$ scores are exchangeable. Break ties at random: the rank
# of $r_0$ is then uniform on $1,\dots,n+1$. If that rank is at most $k$, then $r_0\le q$. So the
# probability is at least $k/(n+1)\ge1-\alpha$. ∎
#
# The $k$-th score exists only if $k\le n$, that is $n\ge(1-\alpha)/\alpha$: 19 controls at 0.95.
# The proof asks nothing of the estimate, so we check it with a bad one, under Cauchy noise. With
# 19 scores and no ties the probability is exactly 0.95.

# %%
repeats = 500 if quick else 10_000
truths = rng.dirichlet(np.ones(5), (repeats, 20))
guesses = closure(truths * [8, 1, 1, 1, 0.2] * np.exp(np.tanh(rng.standard_cauchy(truths.shape))))
held = 0
for truth, guess in zip(truths, guesses, strict=True):
    fit = ConformalFit(np.arange(5), conformity_scores(guess[1:], truth[1:]))
    lower, upper = fit.bounds(guess[:1], 0.95)
    held += ((lower <= truth[0]) & (truth[0] <= upper)).all()
assert abs(held / repeats - 0.95) < 4 * np.sqrt(0.95 * 0.05 / repeats)
chapter.say(
    "The intervals held in {rate:.1%} of {n:,} experiments.", rate=held / repeats, n=repeats
)

# %% [markdown]
# The guarantee is **proved** and marginal: it averages over controls and targets, and promises
# nothing for one plate. It covers measured taxa only. Stool is not exchangeable with mocks, so
# for natural samples these intervals are model-based like the rest. Even the Brooks folds do not
# meet the condition, because they hold out whole groups of mixtures.
#
# ## What this means

# %%
ours, dm, metacal = (side_by_side.loc[name] for name in ("default", "dm", "metacal"))
chapter.say(
    "The default method contains **{ours.contained:.0f} of {ours.n:.0f}** held-out mixtures at a "
    "mean width of **{ours.mean_width:.3f}**, where the DM contains {dm.contained:.0f} at "
    "{dm.mean_width:.3f}. Its mean L1 error, {ours.mean_l1:.3f}, compares with metacal's "
    "{metacal.mean_l1:.3f}: the gain is in the intervals. With two controls it contains "
    "{two.contained:.0f} at {two.mean_width:.3f}, and with one, {one.contained:.0f} at "
    "{one.mean_width:.3f}.",
    ours=ours,
    dm=dm,
    metacal=metacal,
    two=trials.iloc[0],
    one=trials.iloc[1],
)
