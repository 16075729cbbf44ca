# %% [markdown]
# # What is established, and what is open
#
# This chapter computes nothing. Each statement rests on the cells of the chapter that it names.

# %% tags=["parameters"]
seed = 20261018
quick = False
jobs = 1
scheduler = None
output = None

# %% [markdown]
# ## Proved
#
# - One control gives simultaneous intervals if counting is the only noise, and a drift of known
#   range leaves a bounded error (chapter 1). Real libraries break the first condition (chapter 2).
# - Conformal intervals hold with fitted parameters, for targets exchangeable with 19 or more
#   scored controls (chapter 6).
# - A bias that all samples share cannot move a ratio's fold change or an Aitchison distance, and
#   the least bias that flips a share's fold change has a closed form (chapter 12).
#
# ## Shown on public data and in simulation
#
# - With separate terms for noise and for stray reads, intervals hold at little more than half the
#   manuscript's width, and one to three mocks are enough to get them (chapter 6).
# - The slides' likelihood-ratio test finds effects in random labels. A permutation of the
#   independent units does not (chapters 7 and 8).
# - Reagent reads can be subtracted in part without losing real taxa (chapter 9), and a spike gives
#   amounts whose intervals hold (chapter 10).
# - A calibration travels between two plates and not between protocols, and new controls tell the
#   two cases apart. Noise, not bias, decides how well a protocol calibrates (chapter 11).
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
# - **Drift over months, and between laboratories,** for which two plates and two specimens are
#   too little evidence.
