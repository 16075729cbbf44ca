import numpy as np
import pandas as pd
import pytest

from biascal.book.simulation.plates import PlateDesign, simulate_plate


@pytest.fixture
def plate():
    """Make a simulated plate: the options of `calibrate`, and the samples' truth."""

    def make(seed=0, **design):
        design = PlateDesign(**{"samples": 12} | design)
        made = simulate_plate(design, np.random.default_rng(seed))
        sizes = {"mock": design.controls, "blank": design.blanks, "s": design.samples}
        ids = [f"{role}{n}" for role, size in sizes.items() for n in range(size)]
        taxa = [f"t{n}" for n in range(made.reads.shape[1])]
        columns = {
            "Run": made.batch,
            "DNA": made.biomass,
            "Group": np.where(made.treated, "b", "a"),
        }
        nominal = pd.DataFrame(made.nominal, ids[: design.controls], taxa)
        options = {
            "counts": pd.DataFrame(made.reads, ids, taxa),
            "nominal": nominal.iloc[:, : design.members],
            "samples": pd.DataFrame(columns, ids),
            "blanks": [name for name in ids if name.startswith("blank")],
        }
        return options, pd.DataFrame(made.truth, ids, taxa).tail(design.samples)

    return make
