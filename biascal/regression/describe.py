"""Descriptions of a comparison: variance shares and an ordination."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

from biascal.regression.cells import summing
from biascal.regression.design import Design
from biascal.regression.formula import name
from biascal.regression.least_squares import fit_least_squares
from biascal.regression.solution import Data, Solution, closed
from biascal.simplex import Array


def variance_shares(design: Design, data: Data) -> pd.DataFrame:
    """The log-ratio sum of squares within specimens, split among the terms in their order.

    Counts get 0.5 added. `chance` is the share that a term of its size takes from pure noise.
    """
    terms = list(dict.fromkeys([*design.formula.bias, *design.formula.random]))
    squares, df = [], []
    for count in range(len(terms) + 1):
        nested = design.with_terms(bias=tuple(terms[:count]), random=())
        fit = fit_least_squares(nested, data, pseudocount=0.0 if data.relative else 0.5)
        squares.append((fit.scores**2).sum())
        df.append(len(fit.cells) - fit.support.rank.sum())
    explained, used = -np.diff([*squares, 0]), -np.diff([*df, 0])
    return pd.DataFrame(
        {
            "term": [*map(name, terms), "residual"],
            "sum_of_squares": explained,
            "share": explained / max(squares[0], 1e-12),
            "chance": used / max(df[0], 1),
        }
    )


def ordination(before: Any, after: Any, specimen: Array) -> pd.DataFrame:
    """Both tables' square-root shares about their specimens' means, on the first one's two axes.

    The tables are samples by taxa, dense or sparse. `attrs["shown"]` has the share of the first
    table's variation that each axis shows.
    """
    members = summing(specimen, specimen.max() + 1)
    first, second = (
        root - closed(members).dot(root)[specimen]
        for root in (csr_array(before).sqrt(), csr_array(after).sqrt())
    )
    total = first.power(2).sum()
    if min(first.shape) > 50 and total > 1e-12:
        _, values, axes = svds(first, 2, rng=np.random.default_rng(0))
        values, axes = values[::-1], axes[::-1]
    else:
        _, values, axes = np.linalg.svd(first.toarray(), full_matrices=False)
    axes = axes[:2].T * np.sign(axes[[0, 1], abs(axes[:2]).argmax(axis=1)])
    names = ["before_1", "before_2", "after_1", "after_2"]
    points = pd.DataFrame(np.c_[first @ axes, second @ axes], columns=names)
    points.attrs["shown"] = (values[:2] ** 2 / max(total, 1e-12)).tolist()
    return points


def without_fitted_bias(solution: Solution) -> csr_array:
    """Each sample's composition, moved by the fitted bias to its specimen's average."""
    cells = solution.cells
    bias = cells.predict(solution.parameters._replace(level=np.zeros(cells.n_samples)))
    bias -= (cells.by_pair(bias) / np.bincount(cells.pair))[cells.pair]
    return closed(cells.table(cells.take(solution.data.counts) * np.exp(-bias.clip(-30, 30))))
