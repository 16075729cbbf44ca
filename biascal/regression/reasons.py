"""Why a coefficient is empty, in words."""

import numpy as np

from biascal.regression.cells import Estimands
from biascal.regression.estimable import confounded_terms, design_support
from biascal.regression.formula import name
from biascal.regression.solution import Solution
from biascal.simplex import Array


def explain(solution: Solution, asked: Estimands, known: Array, bounded: Array) -> Array:
    """For each estimand: why there is no estimate (`known`) or interval (`bounded`), else ""."""
    design, data = solution.design, solution.data
    present, whole = data.support(design), design_support(design)
    asked = Estimands(present.cells, asked.contrasts, asked.contrast, asked.taxon)
    rows = np.arange(len(asked.contrasts.bias))
    possible = whole.determined(Estimands(whole.cells, asked.contrasts, rows, 0 * rows))
    tangled = "; ".join(
        f"{name(term)} with {' and '.join(map(name, others))}"
        for term, others in confounded_terms(design).items()
    )
    lacking = "the design has an empty cell" + (f", or is confounded: {tangled}" * bool(tangled))
    infinite = ~present.without_separation(data.counts).determined(asked)
    cases = {
        lacking: ~possible[asked.contrast],
        "absent from every sample": ~present.cells.found[asked.taxon],
        "absent from the specimen": ~asked.seen,
        "absent from the samples that would show it": ~present.determined(asked),
        "infinite: no reads on one side of the comparison": ~known & infinite,
        "no common scale with the other taxa": ~known,
        "no interval: too few independent units": ~bounded,
        "no reads on one side: the size rests on the prior or the pseudocount": infinite,
    }
    conditions = list(cases.values())
    return np.array(["", *cases], dtype=object)[np.select(conditions, range(1, len(cases) + 1))]
