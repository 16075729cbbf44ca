# %% [markdown]
# # Blanks and low biomass
#
# Reagents carry a little DNA of their own. In a rich sample it is lost among the rest, and in a
# poor one it can be most of the reads. A blank should show what that DNA is, but it holds so few
# molecules that it misses many contaminants, and it easily catches reads from the samples. **Can we
# take out what the reagents put in, keep what is real, and give intervals that hold?**

# %% tags=["parameters"]
counts = None  # your table of reads; None takes the public data
blanks = None  # such as "blank-1,blank-2" or "SampleType=Blank"
samples = None  # your sample sheet
biomass = None  # the column of the sheet that gives each library's input
batch = None  # the column that names batches
nominal = None  # your table of known compositions, if you have mocks
standard = None  # or a built-in one, such as "zymo-d6300-16s", with `controls`
controls = None  # such as "mock-1,mock-2" or "SampleType=Mock"
taxonomy = None  # lineages, if the table has none
rank = None
level = 0.95
seed = 20261018
plates = 8  # simulated plates for each design
quick = False  # fewer plates and dilutions
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit, logsumexp, softmax
from scipy.stats import betabinom, norm, t

import biascal
from biascal.book.chapter import Chapter
from biascal.book.contaminants import additions, against_truth, sample_scores
from biascal.book.datasets.plates import karstens, li, rauer, van_syoc
from biascal.book.figures.contaminants import series_figure
from biascal.book.regression.bridges import phase3_stools
from biascal.book.simulation.dirty_plates import dirty_plate, reagent_draws
from biascal.models.contamination import fit_background, priors
from biascal.models.contamination.classify import classify
from biascal.models.contamination.reagents import Reagents
from biascal.options import check_level, check_sizes
from biascal.plate.holdout import held_out
from biascal.plate.reading import read_plate
from biascal.plots.plate import contamination
from biascal.simplex import closure

check_level(level)
check_sizes(plates=plates)
chapter = Chapter("09", output, jobs, scheduler)
public = counts is None
published = public and level == 0.95 and not quick
tables = {"blanks": blanks, "samples": samples, "biomass": biomass, "batch": batch, "rank": rank}
tables |= {"nominal": nominal, "standard": standard, "controls": controls, "taxonomy": taxonomy}
if public and any(value is not None for value in tables.values()):
    raise biascal.InputError("To use your own blanks, give `counts` too.")
tables = li() if public else tables | {"counts": counts}


def read(given, **changes):
    return read_plate(given["counts"], given | {"level": level} | changes)


# %% [markdown]
# ## The model
#
# Every library, whether blank, mock or sample, is its own content, plus reagents, plus leaks from
# other libraries. We call the share of library $l$ that comes from reagents its *level*, $c_l$. A
# library with input $x_l$ competes with a fixed amount of reagent DNA, so
#
# $$\operatorname{logit}c_l=a-\gamma\log x_l+s\,t_4,\tag{9.1}$$
#
# where $t_4$ is a Student variable, and $\gamma=1$ in theory. If the input is unknown, $\gamma=0$.
# Taxon $j$ then has the share
#
# $$y_{lj}=c_l\,I_{lj}\,e^{u_{lj}}+(1-c_l)\,J_{lj}\,e^{v_{lj}}.\tag{9.2}$$
#
# The first term is the reagents'. The taxon is among them, $I=1$, with a *prevalence* $\pi_j$, and
# its log *size* $u$ has mean $\mu_j$ and variance $\sigma_j^2$. The second term is the specimen's
# own, with a prevalence, a mean and a variance of its own. The difference between them is the whole
# idea: **a contaminant follows the level from one sample to the next, and a real taxon does not.**
# So the samples are evidence too.
#
# Both logs are normal, except that a size is a sum of molecules and has the shorter upper tail of
# a gamma variable. Above its mean we take $(e^{\lambda d}-1)/\lambda$ to be normal, where
# $d=u-\mu_j$. With a small chance $\varepsilon$ a count is an *exception*, anywhere in a range $R$
# of logs. That is how one sample can really hold a taxon that is a contaminant in all others.
#
# **The pool.** Reagents are bursty. A blank draws a Poisson number of molecules of a contaminant,
# with mean $m_j$, and that one number sets both how often the taxon shows and how large it then is:
#
# $$\pi_j=1-e^{-m_j},\qquad\mu_j\sim N\bigl(\mu_0+\log(m_j/\pi_j),\,\sigma^2\bigr).\tag{9.3}$$
#
# Here $\mu_0$ is the size of one molecule, which the taxa that were seen in only one blank show.
# The number of contaminants falls as $m^{-\kappa}$, scaled to the number that the blanks found. So
# a contaminant can miss every blank, but only if it is small or the blanks hold few molecules.
# Samples may catch several times as many molecules, since their own DNA acts as a carrier.

# %%
p = priors
chapter.table(
    rf"""
    | Prior or threshold | Value |
    |:--|:--|
    | Scatter $\sigma$ of a log size, and the libraries that it is worth | {p.SCATTER}, {p.PRIOR_WEIGHT} |
    | Power $\lambda$ of a size's upper tail | {p.TAIL_POWER:.2f} |
    | Exceptions: chance $\varepsilon$ and range $R$ | {p.EXCEPTION}, {p.LOG_RANGE:g} |
    | Scatter $s$ of the level's log odds, with no input given | {p.LEVEL_SCATTER:g} |
    | Tail $\kappa$ of the pool | {p.POOL_TAIL} |
    | A sample's molecules over a blank's | {", ".join(f"{k:g}" for k in p.MORE_MOLECULES)} |
    | One molecule's share of the reagents (log s.d.) | {p.REAGENT_SIZE[0]} ({p.REAGENT_SIZE[1]}) |
    | One taxon's share of a specimen (log s.d.) | {p.OWN_SIZE[0]} ({p.OWN_SIZE[1]:g}) |
    | Independent libraries $n_0$ that a plate is worth at most | {p.MOST_INDEPENDENT} |
    | Odds $\omega$ that a contaminant is in the specimens too | {p.ALSO_OWN} |
    | Chance $\rho$ that a blank holds a real taxon beyond any spill | {p.STRAY} |
    | Weight $w$ of a contaminant's absence | {p.ABSENCE_WEIGHT} |
    | Reads at which a taxon is detected half of the time | {p.DETECTED_READS} |
    | Molecules in a spill, at least | {p.MOLECULES} |
    | Log likelihood ratio $E$ that counts as evidence | {p.EVIDENCE:g} |
    | Cross-talk's rate (log s.d.), and its greatest | {p.CROSS_TALK[0]} ({p.CROSS_TALK[1]}), {p.MOST_CROSS_TALK} |
    | Scale of cross-talk's bursts (log s.d.) | {p.BURSTS[0]} ({p.BURSTS[1]}) |
    """,  # noqa: E501
    caption="The priors of the model of unwanted reads. They were chosen by judgement.",
)

# %% [markdown]
# ## The fit
#
# Levels tell which taxa are reagents, and reagents tell the levels. We start from the taxa that the
# blanks hold in excess of any leak, and take turns until under 0.2% of the reads change sides.
#
# **Levels.** The likeliest 60 contaminants of the blanks are *markers*, and each prevalence is
# multiplied by the chance that the taxon is a reagent. With $\phi$ the normal density and $\Phi$
# its integral, a marker that has $n$ reads, at $d=\log(y/c)-\mu$, has the likelihood
#
# $$L(c)=\pi\,\phi(d;\tau^2)+\frac{\varepsilon}{R}\bigl(1-\pi\,\Phi(-d/\tau)\bigr),\qquad
# \tau^2=\sigma^2+\frac1n.\tag{9.4}$$
#
# The second term lets the reads be real, though even then they show that reagents gave no more. A
# marker with no reads has the likelihood $(1-\pi D)^w$, where $D$ is the chance that its expected
# reads would be detected. The product with equation 9.1 is summed on a grid. **Each count is
# judged by the level that the library's other counts show,** so no taxon can vouch for itself.
#
# **Classes.** A taxon is a reagent, the specimens' own, or both. For each class we fit the law of
# equation 9.2 to its counts by a few steps of EM, with the variance drawn towards $\sigma^2$, and
# integrate over the mean by Laplace's method. That gives likelihoods $L_r$, $L_o$ and $L_b$.
# Specimens come in kinds, such as gut and water, so the likelihood of $n>n_0$ counts is raised to
# the power $n_0/n$. The three classes have odds
#
# $$\Lambda_r\,(L_r+b^2L_o)\;:\;\Lambda_o\,\rho^k R^{-\min(k,1)}L_o\;:\;
# \omega\,\Lambda_b\,\frac{\Lambda_o}{N_o}L_b.\tag{9.5}$$
#
# Each $\Lambda$ is the expected number of taxa that are seen just as often, and just as large, as
# this one. For reagents it is equation 9.3 summed over $m$, with beta-binomial sightings of weight
# $n_0$ in the blanks and in the samples. $\Lambda_b$ takes the blanks alone, and the chance of no
# more sightings than the samples show. $\Lambda_o$ is learned from those of the plate's $N_o$ own
# taxa that are seen about equally often. The taxon is in $k$ blanks, and is the share $b$ of their
# reads. The term $b^2L_o$ lets a main contaminant have a source of its own, as the PCR mix is apart
# from the extraction kit. It is multiplied by $\varepsilon$ for each count that dwarfs the level.
#
# **Spills.** Any part of a blank may have come from a sample. A spill brings all of its donor's
# taxa in proportion, so the taxa that are not suspects show both the donor and the amount. Each
# sample is the donor with a chance that falls as the cube of its squared Hellinger distance over
# those taxa. Only reads well above the spill, by a negative binomial likelihood ratio, count as
# sightings. We then ask whether a spill alone could be as rich in suspects as blank $i$ is, and get
# a p-value $p_i$. Suspects count towards it only so far as the samples support them. The evidence
# for reagents is
#
# $$\sum_i\bigl(-\log p_i-E/2\bigr)+h\,G,\tag{9.6}$$
#
# where $G$ is the log likelihood ratio of $\gamma=1$ against $\gamma=0$, if that is positive, and
# $h$ is the share of the blanks that supported suspects make up. **Nothing is subtracted unless
# this reaches $E$.** If it is only positive, or the blanks are mostly suspects, they are
# *unconfirmed*: estimates keep them and bounds allow for them.
#
# A batch with blanks of its own is fitted again alone. With no blanks, the mocks' foreign reads
# stand in for them. Those may have come with the mock, so they confirm nothing unless the mocks are
# a dilution series. With neither, the samples of least input stand in, and never confirm.
#
# ## Estimates and bounds
#
# A count is wholly reagent with odds of the first term's density in equation 9.2, times the chance
# that the own part is under a fifth of it, against the density of the second term or an exception.
# Otherwise its reagent part follows the first term, cut off at the reads that are there. The
# estimate subtracts the posterior median, and the bounds of Chapter 6 start from a far quantile.
# They also allow every taxon to be a contaminant that no blank showed, at Good and Turing's rate.
#
# *Cross-talk* is the steady trickle between all libraries. A library with $N$ reads expects
#
# $$Nr\,(q_j+1/J)/2\tag{9.7}$$
#
# of it in taxon $j$ of $J$, where $q$ is the plate's mean composition, with log-logistic
# bursts about that. The taxa that a mock should lack measure the rate $r$ and the bursts. Estimates
# subtract no more than was measured. All these bounds are **model-based**.
#
# ## A plain version
#
# Here is the core again, on dense arrays. It leaves out spills, exceptions in the classes, and taxa
# that are both. We try it on invented specimens with bursty reagents.

# %% tags=["shown"]
ODDS = np.linspace(-13, 5, 46)
GRID, M = log_expit(ODDS), np.geomspace(0.003, 3000, 16)[:, None]


def plain_levels(reads, prevalence, mean, variance, centre, sd):
    """Each count's log level and its variance, from the other counts: equations 9.1 and 9.4."""
    n, (pi, mu, v) = reads[..., None], (x[:, None] for x in (prevalence, mean, variance))
    due = np.log(reads.sum(axis=1))[:, None, None] + GRID + mu
    d, tau2 = np.log(n.clip(1)) - due, v + 1 / n.clip(1)
    seen = pi * norm.pdf(d, 0, np.sqrt(tau2 + 0.4**2 / 12))  # with the grid's own variance
    seen += p.EXCEPTION / p.LOG_RANGE * (1 - pi * norm.cdf(-d / np.sqrt(tau2)))
    absent = (1 - pi * expit(due - np.log(p.DETECTED_READS))) ** p.ABSENCE_WEIGHT
    each = np.log(np.where(n > 0, seen, absent))
    chance = softmax(t.logpdf(ODDS, 4, centre, sd) + each.sum(1, keepdims=True) - each, axis=2)
    return chance @ GRID, chance @ GRID**2 - (chance @ GRID) ** 2


def plain_law(logs, seen, noise=0):
    """Each taxon's mean and variance, and its tempered log likelihood."""
    n = seen.sum(axis=0).clip(1)
    mean = np.sum(logs * seen, axis=0) / n
    squares = np.sum(((logs - mean) ** 2 - noise) * seen, axis=0).clip(0)
    variance = (squares + p.PRIOR_WEIGHT * p.SCATTER**2) / (n - 1 + p.PRIOR_WEIGHT)
    fit = np.sum(norm.logpdf(logs, mean, np.sqrt(variance + noise)) * seen, axis=0)
    return mean, variance, fit * np.minimum(p.MOST_INDEPENDENT / n, 1)


def plain_classes(reads, in_blanks):
    """Each taxon's chance of being a reagent: equations 9.3 and 9.5."""
    y, seen, k = closure(reads), reads > 0, np.sum(in_blanks > 0, axis=0)
    n, logs, pi = seen.sum(axis=0), np.log(y + 1e-9), -np.expm1(-M).clip(-0.999)
    mean, variance, _ = plain_law(np.log(closure(in_blanks) + 1e-9), in_blanks > 0)
    shapes, unit = (p.MOST_INDEPENDENT * pi, p.MOST_INDEPENDENT * (1 - pi)), mean[k == 1].mean()
    number = M**-p.POOL_TAIL
    number *= np.sum(k > 0) / np.sum(number * (1 - (1 - pi) ** len(in_blanks)))
    pool = np.log(number) + betabinom.logpmf(k, len(in_blanks), *shapes)
    pool += betabinom.logpmf(n, len(reads), *shapes)
    chance, alike = 1.0 * (k > 0), abs(np.log(n.clip(1)[:, None] / n.clip(1))) < 0.35
    for _ in range(5):
        odds, found = logit((y @ chance).clip(1e-4)), chance * (k > 0) * n / (len(reads) + 1)
        log_level, noise = plain_levels(reads, found, mean, variance, odds.mean(), odds.std())
        mean, variance, as_reagent = plain_law(logs - log_level, seen, noise)
        own, _, as_own = plain_law(logs - np.log(1 - y @ chance)[:, None], seen)
        as_reagent += logsumexp(pool + norm.logpdf(mean, unit + np.log(M / pi), 1), axis=0)
        near = alike * norm.pdf(own[:, None] - own) @ (1 - chance) / (0.7 * n + 1)
        chance = expit(as_reagent - as_own - np.log(near + 1e-3) - k * np.log(p.STRAY))
    return chance


# %%
rng = np.random.default_rng(seed)
invented = pd.DataFrame(np.exp(rng.normal(0, 1.5, 80) + rng.normal(0, 1, (30, 80)))).add_prefix("t")
made = dirty_plate(invented, reagent_draws(34, (20, 60), rng), rng)
given = read(made.tables).controls
background, reads = fit_background(given)[0], given.samples.reads.toarray()

fitted = background.reagents[0]
laws = np.zeros((3, reads.shape[1]))
laws[:, fitted.taxa] = fitted.reagent._replace(prevalence=fitted.reagent.prevalence * fitted.marker)
by_hand = plain_levels(reads, *laws, fitted.dilution.usual_log_odds, fitted.dilution.usual_sd)[0]
markers = (laws[0] > 0)[given.samples.column]
by_package = fitted.levels(given.samples)[1].mean
np.testing.assert_allclose(by_hand[reads > 0][markers], by_package[markers], atol=0.05)

plain = plain_classes(reads, given.blanks.reads.toarray()) > 0.5
ours = given.samples.sum_columns(background.reagent_reads(given.samples)) > reads.sum(axis=0) / 2
shares = given.samples.mean_shares
assert shares @ (plain != ours) < p.EXCEPTION * (shares @ ours)
chapter.say(
    "Given the package's laws, the plain levels agree with its own to 0.05 on the log scale. From "
    "the reads alone, the package removes taxa that are {ours:.1%} of the average sample. Those on "
    "which the plain version differs are {apart:.2%}: the package keeps a few large counts as "
    "exceptions.",
    ours=shares @ ours,
    apart=shares @ (plain != ours),
)

# %% [markdown]
# ## A real plate

# %%
result = biascal.calibrate(**tables, level=level)
if public:
    chapter.say(
        "Li et al. (2021) sequenced salmon gut, feed and water in two 16S runs, with five mocks "
        "and 21 blanks. The input is the DNA concentration that they measured."
    )
removed = result.samples["subtracted_share"]
chapter.say(
    "Of {n} samples, the average one loses {mean:.1%} of its reads, and the dirtiest {most:.0%}.",
    n=len(removed),
    mean=removed.mean(),
    most=removed.max(),
)
found = result.contaminants.query("source in ['reagent', 'unconfirmed']").fillna(0)
if len(found):
    found = found.assign(taxon=result.plate.labels(found["taxon"].str.split(r";\s*").str[-1]))
    chapter.table(
        found.set_index("taxon"),
        "contaminants",
        "The main suspects, with their mean share of the samples and the part of it that goes. A "
        "reagent stays in any batch whose own blanks do not confirm it.",
        rows=8,
        columns={"source": "Judged", "blanks_with_it": "Blanks with it"}
        | {"reagent_profile": "Share of reagents", "mean_share_in_samples": "Share of samples"}
        | {"part_subtracted": "Subtracted"},
        formats={
            "reagent_profile": ".0%",
            "mean_share_in_samples": ".1%",
            "part_subtracted": ".0%",
        },
    )
else:
    chapter.say("Nothing in the controls stands above what leaks from the samples explain.")
shown = result.samples
if public:
    runs = dict(zip(sorted(set(shown["batch"])), ["First run", "Second run"], strict=True))
    shown = shown.assign(batch=shown["batch"].map(runs))
shares = contamination(shown)
if shown["biomass"].notna().any():
    shares.axes[0].set_xlabel("Input")
shares.axes[0].set_ylabel("Reagent reads, %")
chapter.figure(
    shares,
    "plate",
    "The estimated share of each sample's reads that came from reagents, confirmed or not. Shares "
    "below 0.01% are drawn there.",
)
if public:
    chapter.say(
        "The first run's blanks are three genera, which go from its samples too. The second run's "
        "are mostly copies of samples, and its poorest samples are water and gut wall, whose own "
        "taxa rise as input falls. Nothing sets those apart from reagents, so nothing is "
        "subtracted there. Some real contaminants probably stay."
    )

# %% [markdown]
# ## What is real must stay
#
# Deleting every taxon of the blanks would often score well, and be useless to someone who is
# looking for one of them. So we put real reads of the commonest contaminant into one sample, and
# fit everything again. First they are 5% of the sample, and then ten times what the model expects
# from reagents. A part kept above 100% means that some reagent reads were kept too.

# %%
if public:
    dilutions = read(karstens())
    series, trials = dilutions.controls, {}
    for row in range(0, 9, 4 if quick else 1):
        rest = replace(series[np.arange(9) != row], samples=series.mocks[row : row + 1])
        trials[f"Diluted {3**row:,}-fold" if row else "Undiluted"] = additions(
            rest, dilutions.settings, 0
        )
    chapter.say(
        "The samples here are the nine libraries of Karstens et al. (2019): an even mock of eight, "
        "undiluted and in threefold steps. Each in turn is the sample, and the rest are controls."
    )
else:
    plate, ranked = result.plate, np.argsort(result.samples["reagent_share"].to_numpy())
    rows = dict.fromkeys(ranked[np.linspace(0, len(ranked) - 1, 3 if quick else 7).astype(int)])
    trials = {plate.sample_ids[row]: additions(plate.controls, plate.settings, row) for row in rows}
added = pd.DataFrame({name: each for name, each in trials.items() if each}).T.rename_axis("sample")
if len(added):
    chapter.table(
        added,
        "added",
        "Real reads of the commonest contaminant, added to one sample. Where reagents alone could "
        "give 5%, the addition cannot be seen, and the lower bound is rightly zero.",
        columns={
            "level": "Reagents' share",
            "estimate": "With 5%: estimate",
            "lower": "Lower bound",
        }
        | {"kept": "With ten times: kept"},
        formats={"level": ".1%", "estimate": ".1%", "lower": ".2%", "kept": ".0%"},
    )
else:
    chapter.say("These samples have no suspected reagent, so no real taxon is at risk.")
if published:
    assert added["lower"].iloc[0] > 0
    text = "Karstens: libraries of 9 that keep most of a contaminant added at ten times its due"
    chapter.headline("reagents-kept", text, (added.kept > 0.5).sum(), formula=Reagents.split)

# %%
if public:
    chapter.say(
        "## Where the truth is known\n\n"
        "**Dilution series.** Of Karstens' series we hold out every third library in turn. It "
        "gives its reads and its dilution, and nothing says that it is a mock. There are no "
        "blanks. Hülpüsch, Rauer et al. diluted an uneven mock from a billion cells to a hundred, "
        "beside three blanks that look little like its contaminants. Its undiluted libraries are "
        "the controls, and stand for the recipe."
    )
    scores = {}
    for name, column in (("Karstens", "input"), ("Karstens, input unknown", None)):
        plate = read(karstens(), biomass=column)
        predicted = held_out(plate.controls, np.arange(9) % 3, plate.settings, plate.rng())
        own = sample_scores(predicted, closure(series.counts), series.nominal)
        scores[name] = own.assign(input=series.mocks.biomass)
    uneven = rauer()
    cells = uneven["samples"]["cells"]
    truth = uneven["nominal"].iloc[[0] * len(cells)].set_axis(cells.index)
    for name, column in (("Rauer", "cells"), ("Rauer, input unknown", None)):
        own = against_truth(read(uneven, biomass=column), truth)
        scores[name] = own.assign(input=cells / cells.max())
    chapter.figure(
        series_figure({name: scores[name] for name in ("Karstens", "Rauer")}),
        "dilutions",
        "The error of each library of two dilution series. Lines join the means.",
    )
    known = pd.concat(scores, names=["series"]).groupby("series", sort=False)
    known = known.agg(
        n=("raw", "size"),
        raw=("raw", "mean"),
        mean=("error", "mean"),
        median=("error", "median"),
        worst=("error", "max"),
        contained=("contained", "sum"),
        width=("width", "mean"),
    )
    chapter.table(
        known,
        "dilutions",
        "The mean L1 error before correction; its mean, median and worst after; the libraries "
        "whose every taxon is contained; and the members' mean width.",
        columns={"n": "Libraries", "raw": "Uncorrected", "mean": "Corrected"}
        | dict.fromkeys(["median", "worst", "contained", "width"], ""),
        formats=dict.fromkeys(["raw", "mean", "median", "worst", "width"], ".2f"),
    )
    chapter.say(
        "Below ten thousand cells, Rauer's libraries hold only a few molecules of the mock, and no "
        "subtraction can bring back the members that were never read. Their bounds say so, and "
        "are close to 0 and 1. Without the input, those libraries might as well be real specimens "
        "that spilt into the blanks, so the reagents stay unconfirmed."
    )

# %%
if public:
    stool, profiles = phase3_stools()[0], uneven["counts"][cells <= 1e4]
    profiles = closure(profiles.drop(columns=truth.columns).to_numpy())
    DESIGNS = {
        "Rauer's reagents": ("real", {}, None),
        "Bursty": ("bursty", {}, None),
        "Bursty, input given": ("bursty", {}, "DNA"),
        "Bursty, blanks 60% sample": ("bursty", {"leak": 0.6}, None),
        "Clean, blanks 90% sample": ("bursty", {"leak": 0.9, "shares": (1e-6, 1e-6)}, None),
    }
    rows = []
    for name, (kind, design, column) in DESIGNS.items():
        rng, n = np.random.default_rng(seed), len(stool) + 4
        for _ in range(2 if quick else plates):
            drawn = rng.choice(profiles, n) if kind == "real" else reagent_draws(n, (12, 80), rng)
            made = dirty_plate(stool, drawn, rng, **design)
            rows.append(against_truth(read(made.tables, biomass=column), made.truth).mean())
            rows[-1].name = name
    simulated = pd.DataFrame(rows).rename_axis("reagents").groupby(level=0, sort=False)
    simulated = simulated.agg(
        raw=("raw", "mean"),
        mean=("error", "mean"),
        worst=("error", "max"),
        contained=("contained", "mean"),
        least=("contained", "min"),
        width=("width", "mean"),
    )
    chapter.say(
        "**Stool with reagents added.** We take Costea's 24 stool profiles for the truth, and make "
        "1% to 70% of each one's reads reagent, beside four blanks and no mock. The reagents are "
        "those of Rauer's poorest libraries, or 12 to 80 molecules from a long-tailed pool, drawn "
        "anew for every library. The last row has no reagents in the samples, so its error is that "
        "of counting. With no mock, most of the width is the unknown bias of each taxon."
    )
    chapter.table(
        simulated,
        "stool",
        "L1 error, containment and width over present taxa: the mean, and the worst plate.",
        columns={"raw": "Uncorrected", "mean": "Corrected", "worst": "Worst"}
        | {"contained": "", "least": "At worst", "width": ""},
        formats={"raw": ".2f", "mean": ".3f", "worst": ".3f", "width": ".2f"}
        | {"contained": ".0%", "least": ".0%"},
    )
    hens = biascal.calibrate(**van_syoc(), level=level)
    change = hens.samples["l1_change"]
    chapter.say(
        "**A good plate with bad blanks.** Van Syoc et al. (2022) sequenced the guts of hens, "
        "which are rich in DNA, and their blanks are full of the hens' own taxa. Little should "
        "change. The samples move by a mean L1 distance of {mean:.3f}, and {most:.2f} at most, "
        "and the verdict is *{verdict}*. Most of what goes is the genera of the study's mock, "
        "which leaked into the blanks and into some hens alike.",
        mean=change.mean(),
        most=change.max(),
        verdict=str(hens.verdict),
    )
if published:
    for name in ("Karstens", "Rauer"):
        key, row = f"reagents-{name.lower()}", known.loc[name]
        for part, text, value, digits in (
            ("raw", "mean L1 error, uncorrected", row["raw"], 2),
            ("error", "mean L1 error", row["mean"], 2),
            ("median", "median L1 error", row["median"], 2),
            ("contained", f"libraries of {row['n']:.0f} contained", row["contained"], 0),
            ("width", "members' mean width", row["width"], 2),
        ):
            chapter.headline(f"{key}-{part}", f"{name}: {text}", value, digits, formula=classify)
    dirty = simulated.iloc[:-1]
    for key, text, value, digits in (
        ("raw", "mean L1 error, uncorrected", dirty["raw"].mean(), 2),
        ("error", "mean L1 error", dirty["mean"].mean(), 3),
        ("worst", "mean L1 error of the worst plate", dirty["worst"].max(), 2),
        ("contained", "samples contained, %", 100 * dirty["contained"].mean(), 0),
        ("least", "samples contained in the worst plate, %", 100 * dirty["least"].min(), 0),
        ("width", "width over present taxa", dirty["width"].mean(), 2),
    ):
        text = f"Stool with reagents added: {text}"
        chapter.headline(f"reagents-stool-{key}", text, value, digits, formula=classify)
    text = "Hens beside leaky blanks: mean L1 change"
    chapter.headline("reagents-hens", text, change.mean(), 3, formula=fit_background)

# %% [markdown]
# ## What this means

# %%
if public:
    chapter.say(
        "Where reagents follow the samples' input, most of them can be removed, even if the blanks "
        "miss many or are mostly sample: in stool to which we added reagent reads, the mean L1 "
        "error falls from {raw:.2f} to "
        "**{error:.3f}**. On two real dilution series it falls from {a[raw]:.2f} to "
        "**{a[mean]:.2f}** and from {b[raw]:.2f} to **{b[mean]:.2f}**, with {a[contained]:.0f} of "
        "9 and {b[contained]:.0f} of 20 libraries contained, at widths of {a[width]:.2f} and "
        "{b[width]:.2f}. There is a price: real reads of the commonest contaminant, at 5% of a "
        "sample, were mostly removed too in {lost} of {n} dilutions. The model and its priors were "
        "worked out with all these data in view, so the figures are no independent test of it.",
        lost=(added["estimate"] < 0.025).sum(),
        n=len(added),
        raw=simulated["raw"].iloc[:-1].mean(),
        error=simulated["mean"].iloc[:-1].mean(),
        a=known.loc["Karstens"],
        b=known.loc["Rauer"],
    )
else:
    chapter.say(
        "The verdict on your plate is **{verdict}**. {reason}",
        verdict=str(result.verdict),
        reason=result.verdict.reasons[0],
    )

# %% [markdown]
# **Limits.** A real taxon that is also a contaminant is lost where it is no larger than the
# reagents' part. A kind of specimen that is always poor, and that spills into the blanks, looks
# like reagents. A spill from one sample into another cannot be seen, unless it is the mock. With no
# blanks, a sample that is dirtier than every mock looks like the source of a spill into them. Its
# reagents are then kept, and its intervals may not hold.

# %%
chapter.claims()
