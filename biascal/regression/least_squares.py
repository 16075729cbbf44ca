"""Projected compositional least squares: multiplicative noise, and no counting noise."""

import numpy as np

from biascal.regression.design import Design
from biascal.regression.solution import Data, Solution
from biascal.regression.weighted import System


def default_pseudocount(design: Design, data: Data) -> float:
    """1, as on the slides; 0 for shares, and for known compositions with no zero, as in metacal."""
    plain = data.offset is not None and data.counts[data.present(design)].all()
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
    if pseudocount == 0:
        data = Data(data.counts, data.allowed, data.offset, relative=True)
    support = data.support(design)
    weights = support.cells.astype(float)
    logs = np.log(np.where(support.cells, data.counts + pseudocount, 1.0)) - data.shift
    system = System(design.layout, weights, penalty, None if penalty else support.null)
    parameters = system.solve(weights * logs)
    residuals = weights * (logs - design.layout.predict(parameters))
    return Solution(design, data, support, parameters, weights, residuals, penalty)
