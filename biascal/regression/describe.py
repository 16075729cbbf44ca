"""Descriptions of a comparison: variance shares and an ordination."""

import numpy as np
import pandas as pd
from scipy.sparse.linalg import svds

from biascal.regression.design import Design
from biascal.regression.formula import name
from biascal.regression.least_squares import fit_least_squares
from biascal.regression.solution import Data
from biascal.simplex import Array


def variance_shares(design: Design, data: Data) -> pd.DataFrame:
    """The log-ratio sum of squares within specimens, split among the terms in their order.

    Counts get 0.5 added. `chance` is the share that a term of its size takes from pure noise.
    """
    terms = list(dict.fromkeys([*design.formula.bias, *design.formula.random]))
    squares, freedom = [], []
    for count in range(len(terms) + 1):
        nested = design.with_terms(bias=tuple(terms[:count]), random=())
        fit = fit_least_squares(nested, data, pseudocount=0.0 if data.relative else 0.5)
        squares.append((fit.scores**2).sum())
        freedom.append(fit.support.cells.sum() - fit.support.rank.sum())
    explained, used = -np.diff([*squares, 0]), -np.diff([*freedom, 0])
    return pd.DataFrame(
        {
            "term": [*map(name, terms), "residual"],
            "sum_of_squares": explained,
            "share": explained / max(squares[0], 1e-12),
            "chance": used / max(freedom[0], 1),
        }
    )


def ordination(before: Array, after: Array, specimen: Array) -> pd.DataFrame:
    """Both tables' square-root shares about their specimens' means, on the first one's two axes.

    `attrs["shown"]` has the share of the first table's variation that each axis shows.
    """
    first, second = (
        root - pd.DataFrame(root).groupby(specimen).transform("mean").to_numpy()
        for root in (np.sqrt(before), np.sqrt(after))
    )
    if min(first.shape) > 200 and first.any():
        _, values, axes = svds(first, 2, rng=np.random.default_rng(0))
        values, axes = values[::-1], axes[::-1]
    else:
        _, values, axes = np.linalg.svd(first, full_matrices=False)
    axes = axes[:2].T * np.sign(axes[[0, 1], abs(axes[:2]).argmax(axis=1)])
    names = ["before_1", "before_2", "after_1", "after_2"]
    points = pd.DataFrame(np.c_[first @ axes, second @ axes], columns=names)
    points.attrs["shown"] = (values[:2] ** 2 / max((first**2).sum(), 1e-12)).tolist()
    return points
