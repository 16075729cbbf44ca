"""Everything the default method assumes before it sees data; `docs/methods.md` gives reasons."""

import numpy as np

# Noise: the assumed log-scale s.d. stands in for the degrees of freedom that the controls lack.
NOISE = 0.19
NOISE_DF = 4
NOISE_FLOOR_SQUARES = 0.1**2  # keeps the noise of identical replicates above zero

# Growth of the noise variance with the odds of reagent reads, each value equally likely.
NOISE_GROWTH = np.array([0, 0.25, 1, 4])

# How unequal the noise is between groups: Student degrees of freedom, each equally likely.
HETEROGENEITY_DF = np.array([3, 5, 10, 20, 40, 80, 200, 1000, 5000])

# Spread of log efficiencies between taxa, from published mocks, worth two measured taxa.
SPREAD = 0.8
SPREAD_DF = 2

# S.d. of a log efficiency between batches: from two like plates to two unlike protocols.
BATCH_SD = np.geomspace(0.02, 1.0, 9)

# S.d. of the drift between like runs that a test of a saved calibration lets pass.
USUAL_DRIFT = 0.15

# Stray reads: the typical share of a library (give or take a factor), and tail weights.
STRAY_SHARE = 5e-4
STRAY_SHARE_LOG_SD = 1.5
TAIL_SCALES = np.array([0.15, 0.3, 0.45, 0.6, 0.8, 1.0])
STRAY_CEILING = 0.02  # of a library in one taxon, unless the controls show larger bursts

# Reagents, until two blanks or contaminated mocks can be compared: a contaminant's log-scale
# s.d. and largest ratio to its expectation, and an unlisted one's share of the level.
REAGENT_SCATTER = 0.7
REAGENT_BURST = 10.0
NOVEL_REAGENT = 0.2
NOVEL_MEMBER = 0.02  # how much less of that is allowed for a member of the controls

# The least chance that a contaminant is also truly in a sample, and the log range of its amount.
ALSO_REAL = 0.2
REAL_LOG_RANGE = 7.0
