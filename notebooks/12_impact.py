# %% [markdown]
# # What bias does to a conclusion
#
# All samples of a study usually share one protocol, and it is often said that the bias then
# cancels from comparisons. **For which analyses is that true?**

# %% tags=["parameters"]
level = 0.95
seed = 20261018
quick = False  # this chapter is quick as it is
jobs = 1
scheduler = None
output = None  # a folder for figures and tables; None writes nothing

# %%
import numpy as np
import pandas as pd

import biascal
from biascal.book.chapter import Chapter
from biascal.book.datasets.plates import brooks, li
from biascal.io.load import read_sheet
from biascal.plate.impact import measures
from biascal.plots.impact import fold_changes
from biascal.simplex import closure, perturb

chapter = Chapter("12", output, jobs, scheduler)
rng = np.random.default_rng(seed)

# %% [markdown]
# ## What cancels
#
# Bias turns a share $p_i$ into $p_ib_i/\bar b$, where $\bar b=\sum_jp_jb_j$ is the sample's mean
# efficiency. In the fold change of a **ratio** of two taxa, both $\bar b$ and the $b_i$ cancel. In
# centred logs, bias adds one vector to every sample, so **Aitchison distances** do not move
# either. In the fold change of a **share**, $b_i$ cancels but the ratio of the two $\bar b$ stays.
# Diversity, Bray-Curtis distance and the dominant taxon depend on the shares themselves.

# %%
truth = rng.dirichlet(np.ones(6), 8)
seen, second = perturb(truth, np.exp(rng.normal(0, 1, 6))), np.arange(8) >= 4
analyses = {
    "Aitchison distance": lambda shares: measures.aitchison(np.log(shares)),
    "fold change of a ratio": lambda shares: measures.ratio_changes(np.log(shares), second, 0)[0],
    "fold change of a share": lambda shares: measures.share_changes(np.log(shares), second)[0],
    "Bray-Curtis distance": measures.bray_curtis,
    "Shannon": measures.shannon,
    "Simpson": measures.simpson,
}
moved = pd.Series({name: np.abs(of(seen) - of(truth)).max() for name, of in analyses.items()})
assert (moved.iloc[:2] < 1e-12).all() and (moved.iloc[2:] > 0.01).all()
moved = moved.round(9).rename("largest change").rename_axis("analysis").to_frame()
chapter.table(moved, caption="One random bias, applied to eight random samples.", digits=2)

# %% [markdown]
# ## With no controls: the bias that would flip a sign
#
# Let $u$ and $v$ be the observed compositions, $f_i=v_i/u_i$, and $x_j=1/b_j$. The true fold
# change of share $i$ is $f_i\sum_ju_jx_j/\sum_jv_jx_j$, which is 1 exactly when
#
# $$\sum_j(f_iu_j-v_j)\,x_j=0.$$
#
# Let $P$ be the sum of the positive coefficients and $Q$ that of the negative ones, in absolute
# value. If every $x_j$ lies between 1 and $B$, the sum can reach zero only if $B\ge P/Q$ and
# $B\ge Q/P$. Giving $B$ to the smaller side and 1 to the larger attains that. So the **flipping
# bias** is $\max(P,Q)/\min(P,Q)$. It is infinite for the taxa with the largest and the smallest
# $f_i$, whose signs no bias can change.

# %%
u, v = closure([4, 3, 2, 1]), closure([2, 4, 3, 3])
needed = measures.flipping_bias(u, v)[1]
coefficients = v[1] / u[1] * u - v
inverse = np.where(coefficients * coefficients.sum() < 0, needed, 1)
np.testing.assert_allclose(perturb(v, inverse)[1], perturb(u, inverse)[1])
chapter.say("A rise of {f:.2f}-fold is undone by a bias of {b:.2f}.", f=v[1] / u[1], b=needed)

# %% [markdown]
# ## Where the truth is known
#
# We calibrate on Brooks' two full mixtures alone, and compute each analysis for the other 78 from
# raw reads, from calibrated shares and from the recipes. A recipe's members are equal, so no taxon
# dominates; we ask how large the largest share appears.

# %%
study = brooks()
complete = (study["nominal"] > 0).all(axis="columns")
calibrated = biascal.calibrate(**study | {"nominal": study["nominal"][complete]}).wide
recipes = study["nominal"].loc[calibrated.index].to_numpy()
versions = {"raw": closure(study["counts"].loc[calibrated.index]), "calibrated": calibrated.values}
analyses = {
    "Shannon": measures.shannon,
    "Simpson": measures.simpson,
    "Bray-Curtis distance": measures.bray_curtis,
    "largest share": lambda shares: shares.max(axis=1),
}
errors = {
    version: {name: np.abs(of(shares) - of(recipes)).mean() for name, of in analyses.items()}
    for version, shares in versions.items()
}
errors = pd.DataFrame(errors).rename_axis("analysis")
chapter.table(errors, "brooks", "Mean absolute error on held-out mixtures.", digits=2)

# %% [markdown]
# ## A real comparison
#
# Li et al. fed salmon a reference diet (REF) or one with insect meal (IM). `biascal impact`
# compares the gut contents of the two, by genus. It repeats each analysis for 200 draws of the
# efficiencies, with reagent reads taken out. A raw conclusion **survives** if 95% of the draws
# reach it too, and **falls** if as many do not. The bounds are model-based.

# %%
study = li()
sheet = read_sheet(study["samples"])
sheet = sheet.assign(Group=sheet.Diet.where(sheet.Source == "Digesta", ""))
result = biascal.impact(**study | {"samples": sheet}, group="Group", level=level, seed=seed)
overall = result.conclusions.query("measure != 'dominant'")
shown = ["measure", "raw", "raw_conclusion", "calibrated", "lower", "upper", "verdict"]
chapter.table(overall[shown], "li-conclusions", "REF against IM: differences and distances.")

# %%
changes = result.fold_changes.assign(taxon=lambda table: table.taxon.str.split(r";\s*").str[-1])
chapter.keep(changes, "li-fold-changes")
found = changes.query("raw_conclusion != 'no difference'")
verdicts = pd.crosstab(found.measure, found.verdict)
chapter.table(
    verdicts, caption="Genera that differ in the raw data, at a false discovery rate of 5%."
)
shares = changes.query("measure == 'share'")
chapter.figure(fold_changes(shares), "li", "REF over IM, for the clearest raw changes of a share.")

# %% [markdown]
# ## What this means

# %%
survive = found.verdict.eq("survives").groupby(found.measure).mean()
chapter.say(
    "Of the raw findings in the salmon, {ratio:.0%} of those about ratios survive, and {share:.0%} "
    "of those about shares. The median flipping bias of the latter is {flip:.0f}.",
    **survive,
    flip=found.flipping_bias.median(),
)

# %% [markdown]
# Prefer ratios and Aitchison distances when there are no controls. Even they are safe only from
# a bias that all samples share: here they move a little, because reagent reads are taken out and
# the two runs differ. The mock measures few of a salmon's genera, so most of the uncertainty
# above is that of unmeasured efficiencies. The tests take samples as independent, although fish
# share tanks and each gave two segments; they illustrate the tool, and are no finding about diet.
