"""Every prior and threshold of the model of unwanted reads. `docs/contamination.md` has reasons."""

# Laws, each a median with a log-scale s.d.
CROSS_TALK = 5e-4, 1.5  # of a library
BURSTS = 0.5, 0.4  # the scale of cross-talk's log-logistic scatter
REAGENT_SIZE = 0.015, 1.2  # one molecule's share of the reagents
OWN_SIZE = 0.002, 2.0  # one taxon's share of a specimen

POOL_TAIL = 0.7  # contaminants with about m molecules in a library number m to minus this power
MORE_MOLECULES = 1.0, 3.0, 10.0  # the multiples of a blank's molecules that a sample may catch
TAIL_POWER = 1 / 3  # of a reagent's size that is normal, above its median
SCATTER = 0.7  # log s.d. of a taxon's share between libraries, and of a spill about its donor
LEVEL_SCATTER = 2.0  # s.d. of the reagents' log odds between libraries
PRIOR_WEIGHT = 3  # the observations that a prior is worth where the plate can correct it
MOST_INDEPENDENT = 16  # libraries that a plate is worth, as its specimens come in kinds
LEAST_VARIANCE = 0.1  # of any spread of log levels
EXCEPTION, LOG_RANGE = 0.05, 8.0  # a cell off its taxon's law: its chance, and where it may lie
ABSENCE_WEIGHT = 0.4  # of a missing contaminant, as a library of few molecules lacks many at once
ALSO_OWN = 0.25  # the odds that a contaminant is in the specimens too
STRAY = 0.01  # the chance that a blank holds a specimen's taxon beyond any spill

# Spills into controls
MOLECULES = 30  # that a spill has at least, and two for each of its taxa
EVIDENCE = 3.0  # the log likelihood ratio at which reads are put down to reagents, not to a spill
LEAKED = 0.2, 0.8  # the shares of a library that are a notable part of it, and nearly all

# Sizes
MOST_CROSS_TALK = 0.02  # of a library; more is a spill
RARE = 1e-3  # a share too small to tell a control from the samples
DETECTION, DETECTED_READS = 5e-5, 5  # the share, and the reads, below which denoising drops a taxon
FEWEST_READS = 100  # that a blank needs to say anything
