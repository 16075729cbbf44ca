# %% [markdown]
# # Is bias consistent?
#
# A bias that is measured in one place can correct another only if it is the same in both. The
# slides leave four such questions open. **Is bias the same across specimens, across natural and
# artificial specimens, across labs, and across related taxa?**
#
# Sizes are given as a *typical fold*: the geometric standard deviation of a bias over taxa, less
# the part that is due to estimation error, so that 1 means no bias. Brackets hold approximate 95%
# bootstrap intervals. They resample taxa unless the text says otherwise, and so describe other
# taxa like these, in these specimens and labs.

# %% tags=["parameters"]
seed = 20261018
quick = False  # fewer permutations, and fewer pairs of cells
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp

from biascal import compare
from biascal.book.chapter import Chapter
from biascal.book.figures import differential
from biascal.book.regression import consistency
from biascal.book.regression.consistency import correlation, group_distances, typical_fold
from biascal.io import costea
from biascal.plots import comparison
from biascal.regression.describe import ordination
from biascal.regression.design import build_design
from biascal.regression.formula import parse
from biascal.regression.latent import fit_logistic_normal
from biascal.regression.solution import Data, without
from biascal.simplex import closure, clr, l1_distance

chapter = Chapter("08", output, jobs, scheduler)
rng = np.random.default_rng(seed)
permutations = 99 if quick else 999
compare = partial(compare, seed=seed, permutations=permutations, draws=20)
resampled = partial(consistency.resampled, rng=rng)
TEST = ["term", "unit", "n_units", "share", "p_value", "taxa_found"]

# %% [markdown]
# ## Between specimens
#
# Phase 2 has specimens A and B in 11 *cells*, each one protocol in one lab. Repeated runs of a
# library are summed. Only taxa that are in both specimens can show whether a bias carries over, so
# fit each specimen by itself on those, with a bias for each cell and no shrinkage.

# %%
phase2 = costea.phase2_libraries()
counts, sheet = phase2.counts, phase2.sheet
present = counts.groupby(sheet.Specimen).sum() > 0
shared = counts.loc[:, present.all()]
cells = sheet.groupby("Cell")[["Lab", "Protocol"]].first()
protocol = cells.groupby("Protocol").groups


def between(fit, pairs):
    """Log bias and its error, pairs by taxa, of each pair's first cells against its second."""
    tables = []
    for first, second in pairs:
        weights = cells.index.isin(first) / len(first) - cells.index.isin(second) / len(second)
        terms = zip("Cell" + cells.index, weights, strict=True)
        tables.append(fit.contrast({term: w for term, w in terms if term in fit.bias_terms}))
    return np.array([[table[key] for table in tables] for key in ("estimate", "standard_error")])


alone = [
    compare(shared.loc[own.index], own, "0 + Specimen + Cell", penalty=0)
    for _, own in sheet.groupby("Specimen")
]
contrasts = {f"Protocol {p} against H": [(protocol[p], protocol["H"])] for p in "QW"}
contrasts["Each cell against all"] = [([cell], cells.index) for cell in cells.index]
panels, sizes = {}, {}
for name, pairs in contrasts.items():
    (a, a_error), (b, b_error) = (between(fit, pairs) for fit in alone)
    panels[name] = a, b
    sizes[name] = {
        "fold in A": resampled(typical_fold, a, a_error),
        "fold in B": resampled(typical_fold, b, b_error),
        "fold between A and B": resampled(typical_fold, a - b, np.hypot(a_error, b_error)),
        "correlation": resampled(correlation, a, b),
    }
sizes = pd.DataFrame(sizes).T.rename_axis("bias")
chapter.table(
    sizes.map("{:.2f}".format), "specimens", f"Bias in the {shared.shape[1]} shared taxa."
)
chapter.figure(
    differential.agreement(panels, "Fold bias in specimen A", "Fold bias in specimen B"),
    "a-against-b",
    "Bias in A against bias in B. Points on the line would be perfectly consistent.",
)

# %% [markdown]
# Now learn on one specimen and correct the other. If that works, libraries of different cells
# come closer; they cannot be expected to come closer than libraries of one cell. These intervals
# resample cells.

# %%
data = Data(shared.to_numpy(), np.ones(shared.shape, dtype=bool))
observed, cell = closure(shared), pd.factorize(sheet.Cell)[0]
rows, corrected = [], observed.copy()
for terms in ("Protocol", "Protocol + Lab", "Cell"):
    design = build_design(parse(f"0 + Specimen + {terms}"), sheet)
    for target in "BA":
        own = (sheet.Specimen == target).to_numpy()
        learnt = fit_logistic_normal(design, without(data, own))
        corrected[own] = consistency.corrected(observed, consistency.log_bias(learnt))[own]
        before, within = group_distances(observed[own], cell[own])
        after, _ = group_distances(corrected[own], cell[own])
        gain = resampled(lambda after, before: 1 - after.mean() / before.mean(), after, before)
        rows.append((terms, target, before.mean(), after.mean(), within.mean(), gain))
names = ["bias by", "corrected", "L1 before", "L1 after", "L1 within a cell", "reduction"]
carried = pd.DataFrame(rows, columns=names).set_index(names[:2])
chapter.table(
    carried.assign(reduction=carried.reduction.map("{:.0%}".format)),
    "learn-and-predict",
    "Mean distance between libraries of different cells, corrected with the other specimen's bias.",
    digits=2,
)
points = ordination(observed, corrected, pd.factorize(sheet.Specimen)[0])
chapter.figure(
    comparison.before_and_after(
        points, sheet[["Protocol", "Lab"]].astype({"Lab": int}), "Other specimen's bias removed"
    ),
    "held-out-ordination",
    "Libraries about their specimen's mean, before and after removing each cell's bias as it was "
    "learnt from the other specimen. Principal components of square-root shares.",
)

# %%
tests = [
    compare(shared, sheet, "0 + Specimen * Cell", test="Specimen:Cell"),
    compare(shared, sheet, "0 + Specimen * Protocol", test="Specimen:Protocol", unit="Cell"),
]
tests = pd.concat([fit.tests[TEST] for fit in tests]).replace({"unit": {"sample": "Library"}})
chapter.table(tests, "specimen-tests", "Does bias depend on the specimen?", digits=2)
whole = compare(counts, sheet, "0 + Specimen + Protocol", harmonise="Protocol").harmonised
chapter.table(
    whole.verdicts[["level", "versus", "l1_before", "l1_after", "verdict"]],
    "harmonised",
    "What `compare --harmonise Protocol` achieves on the whole of a held-out specimen, where taxa "
    "that the other specimen lacks stay as they are.",
    digits=3,
)
each = sizes.iloc[-1]
chapter.say(
    "**In part.** A cell's bias in A and in B correlate at {r:.2f}, but differ by a typical fold "
    "of {gap:.2f}, with p = {p:.2g} among libraries. A's bias by cell brings B's libraries "
    "{cell:.0%} closer. By protocol alone the gain is {protocol:.0%}.",
    r=each["correlation"],
    gap=each["fold between A and B"],
    p=tests.p_value.iloc[0],
    cell=carried.reduction["Cell", "B"],
    protocol=carried.reduction["Protocol", "B"],
)

# %% [markdown]
# Not all of that difference need be bias. The model takes a specimen's tubes to be alike, and the
# taxon that varies most between libraries of one cell puts that in doubt.

# %%
second = shared[sheet.Specimen == "B"].groupby(sheet.Cell)
swing = (second.max() + 1) / (second.min() + 1)
where, taxon = swing.stack().idxmax()
chapter.say(
    "In specimen B, {taxon} has from {low:.0f} to {high:.0f} reads in the libraries of cell "
    "{where}, and it varies over tenfold within {n} cells. Uneven tubes would do that, and where "
    "one cell's tubes are alike they would pass for its bias.",
    taxon=taxon,
    low=second.min().at[where, taxon],
    high=second.max().at[where, taxon],
    where=where,
    n=(swing[taxon] > 10).sum(),
)

# %% [markdown]
# ## Between natural and artificial specimens
#
# In Phase 3, a mock of ten cultured species was extracted by the three protocols, alone and mixed
# into stool. Its recipe is known, so its bias is absolute. The profiles are shares, with no counts
# behind them. First, does stool change the bias among the ten?

# %%
phase3 = costea.phase3()
spiked = phase3.nominal.iloc[0] > 0
mock, recipe = phase3.counts.loc[:, spiked], phase3.nominal.loc[:, spiked]
tubes = phase3.sheet.assign(Matrix=np.where(phase3.sheet.Individual == "M", "alone", "stool"))
matrix = compare(mock, tubes, "0 + Protocol + Matrix", nominal=recipe, penalty=0, test="Matrix")
apart = compare(mock, tubes, "0 + Protocol:Matrix", nominal=recipe, penalty=0)


def by_term(fit, terms):
    """Estimates and their errors, each as taxa by terms."""
    table = fit.coefficients.pivot(index="taxon", columns="term")
    return table["estimate"][terms], table["standard_error"][terms]


panels, rows = {}, {}
for name, own in tubes[tubes.Matrix == "stool"].groupby("Protocol"):
    pair, _ = by_term(apart, [f"Protocol{name}:Matrix{kind}" for kind in ("alone", "stool")])
    panels[f"Protocol {name}"] = by_itself, in_stool = pair.loc[mock.columns].to_numpy().T
    seen, truth = closure(mock.loc[own.index]), recipe.loc[own.index].to_numpy()
    each = clr(seen / truth)
    others = (each.sum(axis=0) - each) / (len(each) - 1)
    rows[name] = {
        "fold in stool": f"{resampled(typical_fold, in_stool):.1f}",
        "fold, alone to stool": f"{resampled(typical_fold, in_stool - by_itself):.2f}",
        "fold, stool to stool": f"{resampled(typical_fold, each - others):.2f}",
        "L1 before": np.median(l1_distance(seen, truth)),
        "by the mock alone": np.median(l1_distance(consistency.corrected(seen, by_itself), truth)),
        "by other stools": np.median(l1_distance(consistency.corrected(seen, others), truth)),
    }
in_stool = pd.DataFrame.from_dict(rows, orient="index").rename_axis("protocol")
chapter.table(
    in_stool,
    "mock-in-stool",
    "The mock's bias in stool; how far the mock alone, and one stool, lie from the other stools; "
    "and the members' median L1 error in stool, before and after each correction. These folds "
    "include the noise of single tubes.",
    digits=2,
)
chapter.figure(
    differential.agreement(panels, "Fold bias in the mock alone", "Fold bias in stool"),
    "mock-alone-and-in-stool",
    "The ten members' bias against their cell counts, alone and in stool.",
)
shift = [table.to_numpy().T for table in by_term(matrix, ["Matrixstool"])]
chapter.say(
    "**Among the mock's members, largely.** Averaged over protocols, the mock alone takes their "
    "error in stool from {l1[L1 before]:.2f} to {l1[by the mock alone]:.2f}, and other stools take "
    "it to {l1[by other stools]:.2f}. The shift that stool causes under all three protocols has a "
    "typical fold of {fold:.2f}, with p = {p:.2f}. Three tubes of the mock alone make a weak test.",
    l1=in_stool.mean(numeric_only=True),
    fold=resampled(typical_fold, *shift),
    p=matrix.tests.p_value[0],
)

# %% [markdown]
# Second, do cultured cells behave like native ones? Eight individuals have all three protocols. A
# native taxon counts in an individual where every protocol sees it and it averages 0.1%. Taxa that
# reach 0.1% in the mock alone are left out, since its members' reads are being assigned to them.

# %%
eight = tubes[tubes.Individual.str.isdigit()]
stray = ~spiked & (phase3.counts[tubes.Matrix == "alone"].max() >= 0.001)
shares = phase3.counts.loc[eight.index, ~stray]
grouped = shares.groupby(eight.Individual)
common = (grouped.transform("min") > 0) & ((grouped.transform("mean") >= 0.001) | spiked[~stray])
shares = shares.where(common, 0).loc[:, common.any()]
natural = compare(shares, eight, "0 + Individual + Protocol", penalty=0)
bias, error = by_term(natural, natural.bias_terms)
bias.columns = error.columns = ["Q against H", "W against H"]
is_spike = spiked[bias.index].to_numpy()

logs = np.log(shares.where(shares > 0)).set_axis(pd.MultiIndex.from_frame(eight.iloc[:, :2]))
gap = (logs.loc[:, spiked].mean(axis=1) - logs.loc[:, ~spiked].mean(axis=1)).unstack()
shifts = gap[["Q", "W"]].sub(gap["H"], axis=0).set_axis(bias.columns, axis=1)
rows = {}
for name, shift in shifts.items():
    kinds = {"fold among spike-ins": is_spike, "fold among natives": ~is_spike}
    rows[name] = {
        kind: resampled(typical_fold, bias[name].to_numpy()[own], error[name].to_numpy()[own])
        for kind, own in kinds.items()
    }
    ends = ttest_1samp(shift, 0).confidence_interval()
    rows[name]["spike-ins over natives"] = consistency.Effect(*np.exp([shift.mean(), *ends]))
offsets = pd.DataFrame(rows).T.rename_axis("bias")
chapter.table(
    offsets.map("{:.2f}".format),
    "spike-ins",
    f"Ten spike-ins and {(~is_spike).sum()} native taxa. The last column has Student's interval "
    "over the individuals, which is model-based.",
)
chapter.figure(
    differential.spike_ins(bias, is_spike, shifts),
    "spike-ins",
    "Left: differential bias of spike-ins and of native taxa. Right: the spike-ins as a group, "
    "relative to the native taxa of each individual.",
)
chapter.say(
    "**Between spike-ins and native taxa, no.** Relative to H, the spike-ins as a group come out "
    "{q:.2f} times as high as the natives under Q, and {w:.2f} times under W. Under Q that factor "
    "varies {spread:.0f}-fold between individuals.",
    q=offsets.iloc[0, -1],
    w=offsets.iloc[1, -1],
    spread=np.exp(np.ptp(shifts.iloc[:, 0])),
)

# %% [markdown]
# So a mock can correct the ratios among its own members, and yet mislead about their level against
# the natives. The ten are other species than the natives, so this cannot separate the effect of
# culture from that of taxonomy, nor from uneven spiking of the tubes.
#
# ## Between labs
#
# Back in Phase 2, with all taxa: set two labs on one protocol beside two protocols in one lab.

# %%
by_cell = compare(counts, sheet, "0 + Specimen + Cell", penalty=0)
kinds = {"Protocol": "two labs, one protocol", "Lab": "two protocols, one lab"}
pairs = {
    kind: [pair for own in cells.groupby(same).groups.values() for pair in combinations(own, 2)]
    for same, kind in kinds.items()
}
folds, pooled = {}, {}
for kind, some in pairs.items():
    some = some[::4] if quick else some
    estimates = between(by_cell, [([first], [second]) for first, second in some])
    pooled[kind] = resampled(typical_fold, *estimates)
    for pair, own in zip(some, estimates.swapaxes(0, 1), strict=True):
        folds[kind, " and ".join(pair)] = resampled(typical_fold, *own)._asdict()
folds = pd.DataFrame(folds).T.rename_axis(["kind", "cells"])
chapter.keep(folds, "cell-pairs")
chapter.figure(
    differential.effects(folds, "Typical fold bias between two cells"),
    "cell-pairs",
    "Differential bias between cells, each named by its lab and its protocol.",
)

# %%
terms = ["Protocol", "Lab", "Protocol:Lab"]
full = compare(counts, sheet, "0 + Specimen + Protocol * Lab", test=terms)
among_cells = compare(counts, sheet, "0 + Specimen + Protocol + Lab", test=terms[:2], unit="Cell")
chapter.figure(
    comparison.variance_shares(full),
    "variance-shares",
    "Shares of the variation within specimens, taken in the order shown.",
)
chapter.keep(full.variance_shares, "variance-shares")
chapter.figure(
    comparison.ordination(full),
    "ordination",
    "All taxa, before and after removing the bias of protocol, lab and their interaction. It was "
    "fitted to these same libraries, which flatters the right-hand panel.",
)
tests = pd.concat([full.tests, among_cells.tests])[TEST].replace({"unit": {"sample": "Library"}})
chapter.table(tests, "lab-tests", "Permutation tests at two levels of replication.", digits=2)
random = compare(counts, sheet, "0 + Specimen + Protocol + (1 | Lab) + (1 | Cell)")
noise, p = np.exp(random.noise.median()), tests.set_index(["term", "unit"]).p_value
chapter.say(
    "**No.** The typical fold is {labs:.2f} between two labs on one protocol, and {protocols:.2f} "
    "between two protocols in one lab. Lab has p = {library:.2g} among libraries and p = "
    "{cell:.2f} among cells. As random effects, the median taxon's folds are {noise[Lab]:.2f} for "
    "a lab, {noise[Cell]:.2f} for a cell and {noise[sample]:.2f} for a library.",
    labs=pooled[kinds["Protocol"]],
    protocols=pooled[kinds["Lab"]],
    library=p["Lab", "Library"],
    cell=p["Lab", "Cell"],
    noise=noise,
)

# %% [markdown]
# The two p-values answer different questions. Among libraries: do these labs' results differ by
# more than repeats within a cell? They do. Among cells: does a lab carry a bias of its own from one
# protocol to the next? Eleven cells give no sign of it, nor of a protocol's bias that holds in
# every lab, though so few cells could miss either. The bias belongs mostly to the cell, and so it
# has to be measured in the lab that will use it. With one cell for each pair, the interaction
# cannot be tested among cells, and lab 9 has no protocol W.
#
# ## Between related taxa
#
# If relatives share a bias, taxa of one genus differ less than taxa at large. The null shuffles
# the names among taxa; in Phase 2, only among taxa that occur in the same specimens. Names that
# stop at a family or above have no genus, and take no part. The intervals resample whole genera
# or families.

# %%
related = partial(consistency.relatedness, permutations=permutations, rng=rng)
genus, occurs = costea.phase2_genera(counts.columns), present.T @ [1, 2]
found = {}
for name, chosen in {
    "protocols": [(protocol[p], protocol["H"]) for p in "QW"],
    "cells": contrasts["Each cell against all"],
}.items():
    values = pd.DataFrame(between(by_cell, chosen)[0].T, counts.columns)
    found[f"Phase 2 {name}, genus"] = related(values, genus, occurs)
lineages, natives = costea.phase3_lineages(), bias[~is_spike]
for rank in ("genus", "family"):
    found[f"Phase 3 protocols, {rank}"] = related(natives, lineages[rank], spiked)
table = pd.DataFrame(
    [(r.taxa, r.groups, f"{r.share:.2f}", r.p_value) for r in found.values()],
    pd.Index(found, name="bias and rank"),
    ["taxa", "groups", "share in common", "p"],
)
chapter.table(table, "relatives", "Variance in bias that relatives have in common.", digits=2)
chapter.figure(
    differential.relatedness(found),
    "relatives",
    "The observed share and its interval, in blue, against the shares of shuffled names, in grey.",
)
chapter.say(
    "**In part.** A genus accounts for {second:.0%} of the variance in the cells' bias in Phase 2, "
    "and for {third:.0%} of the protocols' bias in Phase 3.",
    second=found["Phase 2 cells, genus"].share,
    third=found["Phase 3 protocols, genus"].share,
)

# %% [markdown]
# A relative is thus a better guess than none, and no substitute for a measurement. Estimation error
# lowers these shares, and reads that are assigned to the wrong relative raise them.
#
# ## What this means

# %%
chapter.say(
    "Bias is only partly consistent. A cell's bias correlates at {r:.2f} between the two "
    "specimens. Two labs on one protocol differ by a typical fold of **{labs:.2f}**, and two "
    "protocols in one lab by {protocols:.2f}. A genus accounts for {genus:.0%} of the variance, "
    "and a mock speaks for its own members but not for native taxa.",
    r=sizes.iloc[-1]["correlation"],
    labs=pooled[kinds["Protocol"]],
    protocols=pooled[kinds["Lab"]],
    genus=found["Phase 2 cells, genus"].share,
)

# %% [markdown]
# ## What two specimens cannot show
#
# - **How much bias varies among specimens in general.** A and B give one difference. It can refute
#   perfect consistency, but it is no estimate of a spread, and no interval here covers a new
#   specimen.
# - **Why they differ.** The stool's texture, other strains under one name, and whatever happened to
#   one specimen's tubes in one lab all look alike.
# - **Anything about most taxa.** The first question rests on the abundant taxa that both hold.
# - **Which protocol is right.** Every Phase 2 bias is relative; truth takes a known composition.
# - **What a lab is.** A cell's bias includes its operator, its reagents and its day.
