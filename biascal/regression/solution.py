"""What every estimator is given, and what every estimator returns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import softmax, xlogy

from biascal.regression.design import Design
from biascal.regression.estimable import Support
from biascal.regression.weighted import Contrasts, Parameters, System
from biascal.simplex import Array, centre


@dataclass(frozen=True)
class Data:
    """Samples by taxa.

    Attributes
    ----------
    counts
        Reads, or shares if `relative`.
    allowed
        False where the taxon is known to be absent from the sample.
    offset
        The log of known compositions, if there are any.
    """

    counts: Array
    allowed: Array
    offset: Array | None = None
    relative: bool = False

    def present(self, design: Design) -> Array:
        """The cells to fit: a taxon is absent from a specimen in which it has no reads.

        Known compositions overrule that. A zero share has no logarithm and no count behind it,
        so it is missing.
        """
        seen = self.allowed & (self.counts > 0)
        if self.relative:
            return seen
        cells = self.allowed & seen.any(axis=1, keepdims=True)
        if self.offset is not None:
            return cells & seen.any(axis=0)
        layout = design.layout
        return cells & (layout.members @ seen.astype(float) > 0)[layout.specimen]

    def support(self, design: Design) -> Support:
        return Support(design.layout, self.present(design), len(design.terms))

    @property
    def shift(self) -> Array | float:
        return 0.0 if self.offset is None else self.offset


@dataclass(frozen=True)
class Noise:
    """Estimated variances on the log scale, and the degrees of freedom behind them."""

    variance: Array  # taxa
    freedom: Array  # taxa


@dataclass(frozen=True)
class Solution:
    """A fitted model, with the weighted problem that describes it near its optimum.

    `scores` are weights times working residuals: observed minus expected reads for the count
    models. `noise` has the multiplicative noise, then each grouping's random effects.
    """

    design: Design
    data: Data
    support: Support
    parameters: Parameters
    weights: Array
    scores: Array
    precision: Array | float = 0.0
    converged: bool = True
    noise: list[Noise] = field(default_factory=list)

    @cached_property
    def system(self) -> System:
        return self.reweighted(self.weights)

    def reweighted(self, weights: Array) -> System:
        null = None if np.all(np.greater(self.precision, 0)) else self.support.null
        return System(self.design.layout, weights, self.precision, null)

    def estimate(self, contrasts: Contrasts) -> Array:
        """Contrasts by taxa, centred over the estimable taxa and NaN for the others."""
        known = self.support.estimable(contrasts)
        return centre(np.where(known, contrasts.of(self.parameters), np.nan))

    @cached_property
    def fitted(self) -> Array:
        """Each sample's expected composition, without its own noise."""
        logs = self.design.layout.predict(self.parameters) + self.data.shift
        return shares(logs, self.support.cells)

    @property
    def neg_log_likelihood(self) -> float:
        """Of the fitted compositions as a multinomial model, without its constant."""
        return -float(xlogy(self.data.counts * self.support.cells, self.fitted).sum())


def shares(logs: Array, cells: Array) -> Array:
    """Compositions over `cells` from log abundances; zeros for a sample with no cells."""
    return softmax(np.where(cells, logs, -1e300), axis=1) * cells
