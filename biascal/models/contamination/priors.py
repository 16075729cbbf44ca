"""Every prior and threshold of the model of unwanted reads. `docs/contamination.md` has reasons."""

# Laws, each a median with a log-scale s.d.
CROSS_TALK = 5e-4, 1.5  # of a library
BURSTS = 0.5, 0.4  # the scale of cross-talk's log-logistic scatter
REAGENT_SIZE = 0.015, 1.2  # one contaminant's share of the reagents
OWN_SIZE = 0.002, 2.0  # one taxon's share of a specimen

SCATTER = 0.7  # log s.d. of a taxon's share between libraries, and of a spill about its donor
LEVEL_SCATTER = 2.0  # s.d. of the reagents' log odds between libraries
PRIOR_WEIGHT = 3  # the observations that a prior is worth where the plate can correct it
LEAST_VARIANCE = 0.1  # of any spread of log levels
EXCEPTION, LOG_RANGE = 0.05, 8.0  # a cell off its taxon's law: its chance, and where it may lie
ABSENCE_WEIGHT = 0.4  # of a missing contaminant, as a library of few molecules lacks many at once

# The chance that a taxon is nothing but a reagent, before the samples are seen: if a blank holds
# it beyond any spill; if only a mock does, or a spill explains it; and the least for any taxon.
REAGENT_ONLY = 0.8, 0.02, 0.001

# Spills into controls
MOLECULES = 30  # that a spill has at least, and two for each of its taxa
EVIDENCE = 3.0  # the log likelihood ratio at which reads are put down to reagents, not to a spill
SELECTION = 10.0  # what a control loses of it if its taxa were chosen for nothing but their excess
LEAKED = 0.2, 0.8  # the shares of a library that are a notable part of it, and nearly all

# Sizes
MOST_CROSS_TALK = 0.02  # of a library; more is a spill
RARE = 1e-3  # a share too small to tell a control from the samples
DETECTION, DETECTED_READS = 5e-5, 5  # the share, and the reads, below which denoising drops a taxon
FEWEST_READS = 100  # that a blank needs to say anything
