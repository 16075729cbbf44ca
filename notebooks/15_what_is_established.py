# %% [markdown]
# # What is established, and what is open
#
# This chapter computes nothing. Each statement rests on the chapter that it names.

# %% tags=["parameters"]
seed = 20261018
quick = False
jobs = 1
scheduler = None
output = None

# %% [markdown]
# ## Proved
#
# - One mock gives intervals for all taxa at once if counting is the only noise, and a drift of
#   known range leaves a bounded error (chapter 1). Real libraries break the first condition
#   (chapter 2).
# - Conformal intervals keep their level with fitted parameters, for a target that is exchangeable
#   with 19 or more scored mocks (chapter 6). A natural sample is not such a target.
# - A bias that all samples share cannot move a ratio's fold change or an Aitchison distance, and
#   the least bias that flips a share's fold change has a closed form (chapter 12).
#
# ## Shown on public data and in simulation
#
# - Mocks remove most of the error among their own members, in studies of cells, DNA and whole
#   insects. A plain geometric mean does nearly as well as any model (chapter 13).
# - What a model adds is intervals that hold. They must allow for noise between libraries
#   (chapter 4), and for an error that all the replicates of one mock share (chapter 6). From one
#   or two mocks they are therefore wide. Mocks of other recipes narrow them; replicates do little.
# - The manuscript's intervals hold when they are trained on dozens of mixtures (chapter 4), and
#   often miss with a few mocks (chapter 13).
# - Blanks, the samples themselves and amounts of input together show most reagent reads, which can
#   then be subtracted. A real taxon that is also a contaminant is kept only where it stands well
#   above the reagents' part (chapter 9).
# - A spike-in turns the members' shares into amounts, with intervals that hold (chapter 10).
# - A calibration travels between two plates and not between protocols, and new mocks tell the two
#   cases apart. Three protocols, once calibrated, rank by their noise and not by their bias
#   (chapter 11).
# - The slides' likelihood-ratio test finds effects in random labels, and so does a t test of log
#   shares when depths differ. Shuffling the independent units does not, once libraries are brought
#   to one depth (chapters 7 and 12).
# - Two laboratories on one protocol differ about as much as two protocols in one laboratory
#   (chapter 8). A few natural specimens, run under both, remove a part of such a difference for
#   all taxa. Where there is only noise to find, they do a little harm (chapter 14).
#
# ## Open
#
# - **An independent test.** Our methods were designed with these data in view. What is needed is a
#   new study, with predictions locked before its truth is opened.
# - **Natural samples.** Every truth here is a recipe. Nothing shows that a cultured strain is
#   extracted like its wild relatives, and no control can reveal that it is not.
# - **Taxa outside the controls.** They are most of a real sample, and their intervals span orders
#   of magnitude. Replicated specimens put protocols on one scale, but not on the true one.
# - **Very low input.** Contaminants that arrive a molecule at a time cannot be told from rare
#   taxa, and the error there stays large.
# - **Narrower intervals.** With one recipe, the width is set mostly by priors from a handful of
#   studies. More studies with several recipes would show whether it can safely be less.
# - **Drift over months, and between laboratories,** for which two plates and two specimens are
#   too little evidence.
#
# ## What this means

# %%
from biascal.report.show import say

say(
    "Put mocks and blanks on every plate, and mocks of more than one recipe if you can. Trust a "
    "calibration for its own protocol and its own taxa, and read its intervals and not only its "
    "estimates. For other taxa, compare ratios or run reference specimens. What these data cannot "
    "show is that a natural sample behaves like a mock."
)
