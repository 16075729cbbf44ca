"""Projected compositional least squares: multiplicative noise, and no counting noise."""

import numpy as np

from biascal.regression.design import Design
from biascal.regression.solution import Data, Solution
from biascal.regression.weighted import System

_MANY_READS = 50


def default_pseudocount(design: Design, data: Data) -> float:
    """1, as on the slides; 0 for shares, and for known compositions with no zero, as in metacal."""
    plain = data.offset is not None and len(data.support(design).cells) == data.counts.nnz
    return 0.0 if data.relative or plain else 1.0


def fit_least_squares(
    design: Design, data: Data, penalty: float = 0.0, pseudocount: float | None = None
) -> Solution:
    r"""Minimise :math:`\sum_i \lVert P_i(\log W_i - X_i^\top R)\rVert^2`.

    :math:`P_i` centres over the taxa that are present in sample :math:`i`. With no
    `pseudocount` to add, zeros are missing.
    """
    if pseudocount is None:
        pseudocount = default_pseudocount(design, data)
    support = data.support(design, zeros=pseudocount > 0)
    cells, weights = support.cells, np.ones(len(support.cells))
    logs = np.log(cells.take(data.counts) + pseudocount) - data.shift(cells)
    parameters = System(cells, weights, penalty, None if penalty else support.null).solve(logs)
    residuals = logs - cells.predict(parameters)
    return Solution(design, data, support, parameters, weights, residuals, penalty)


def distorted(solution: Solution) -> bool:
    """Are any counts so low that a pseudocount, or leaving zeros out, biases their logs?"""
    cells = solution.data.support(solution.design).cells
    return bool(cells.take(solution.data.counts).min() < _MANY_READS)
