"""Every prior and threshold of the default method. `docs/methods.md` has the reasons."""

from typing import NamedTuple

import numpy as np


class LogNormal(NamedTuple):
    """The law of an unknown positive quantity."""

    median: float
    log_sd: float

    @property
    def mean_square(self) -> float:
        """The expected variance, if the quantity is a standard deviation."""
        return float(self.median**2 * np.exp(2 * self.log_sd**2))


class Scales(NamedTuple):
    """Standard deviations of the model's effects, on the log scale, and its molecules."""

    efficiency: LogNormal
    run: LogNormal
    mixture: LogNormal
    factor: LogNormal
    noise: LogNormal
    molecules: LogNormal


PRIORS = Scales(
    efficiency=LogNormal(0.8, 0.7),
    run=LogNormal(0.08, 0.6),
    mixture=LogNormal(0.16, 0.45),
    factor=LogNormal(0.05, 0.6),
    noise=LogNormal(0.1, 0.6),
    molecules=LogNormal(10_000, 2.0),
)

# The model's shape
TAIL_DF = 5  # of Student's law, for every effect
LOW_TAIL_DF = 3  # for efficiencies below the typical one
HEAVY_UNTIL = 0.05  # the tail chance past which an unmeasured efficiency's law is normal
UNBIASED_RATE, UNBIASED = 0.1, LogNormal(0.05, 0.5)  # of a protocol with next to no bias
NOISE_SPREAD = 0.35  # log s.d. of the noise between runs, and between a run's libraries
RUN_SPREAD = 1.0  # log s.d. of the size of a run's departure, so that an odd run is not pooled
DROPOUT_RATE = 0.005  # of a control that all but loses a member, however many molecules it had
RELATIVES_SD = 0.6  # of the log efficiency of other sequences in a member's column
REAGENT_MOLECULES = 300  # a library that is half reagent reads has so many of its own

# Estimates and bands
WEAK_SHRINKAGE = 0.3  # shrinkage far below this is left out of an estimate
FEW_READS = 10  # a starved member with fewer, in all the controls, is not measured
STARVED = 0.03  # of the reads that a member would have at a typical efficiency
UNWANTED_MISS = 0.4  # the chance that unwanted reads pass their limits, over that of a miss
EVEN_MISS = 0.1  # the part of a band's chance of a miss that all taxa share evenly
LONG_SIDE = 0.9  # the part of a rare taxon's chance of a miss that goes to its band's upper end

# Screening
FEWEST_READS = 50  # of a control's members
FOREIGN = 0.1  # the share of a control's reads from other taxa that needs explaining
NEAR, FAR = 0.3, 1.0  # L1 distances at which two compositions agree, and have little in common
FAILURE_RATE, FAILED_NOISE = 0.02, LogNormal(1.2, 0.4)  # of a library that is not its label

# Drift
REFUSE_BELOW, WARN_BELOW = 0.001, 0.05  # p-values
DRIFT_DF = 20  # of the test's variances, which are partly assumed
