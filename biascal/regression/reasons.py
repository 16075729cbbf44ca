"""Why a coefficient is empty, in words."""

import numpy as np

from biascal.regression.estimable import confounded_terms, design_support
from biascal.regression.formula import name
from biascal.regression.solution import Solution
from biascal.regression.weighted import Contrasts
from biascal.simplex import Array


def explain(solution: Solution, contrasts: Contrasts, known: Array, bounded: Array) -> Array:
    """Contrasts by taxa: why there is no estimate (`known`) or interval (`bounded`), else ""."""
    design, data = solution.design, solution.data
    present = data.support(design)
    finite = present if data.relative else present.without_separation(data.counts)
    tangled = "; ".join(
        f"{name(term)} with {' and '.join(map(name, others))}"
        for term, others in confounded_terms(design).items()
    )
    lacking = "the design has an empty cell" + (f", or is confounded: {tangled}" * bool(tangled))
    infinite = ~finite.determined(contrasts)
    cases = {
        lacking: ~design_support(design).determined(contrasts),
        "absent from every sample": ~present.cells.any(axis=0),
        "absent from the specimen": ~present.seen(contrasts),
        "absent from the samples that would show it": ~present.determined(contrasts),
        "infinite: no reads on one side of the comparison": ~known & infinite,
        "no common scale with the other taxa": ~known,
        "no interval: too few independent units": ~bounded,
        "no reads on one side: the size rests on the prior or the pseudocount": infinite,
    }
    conditions = [np.broadcast_to(case, known.shape) for case in cases.values()]
    return np.array(["", *cases], dtype=object)[np.select(conditions, range(1, len(cases) + 1))]
