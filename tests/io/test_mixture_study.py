import numpy as np
import pandas as pd
import pytest

from biascal.book.datasets.mixtures import load_mixtures
from biascal.errors import InputError
from biascal.io.bundled import bundled
from biascal.models.manuscript.contaminated import fit_dm


def example(name):
    return pd.read_csv(bundled(f"data/example/study/simulated-{name}.csv"), index_col=0)


def test_the_example_is_labelled_and_holds_its_stated_efficiencies():
    data = load_mixtures(example=True)
    assert "simulated" in data.description and not data.as_published
    lower, upper = fit_dm(data.controls).efficiency_interval(0.999)
    assert ((lower < example("efficiencies")) & (example("efficiencies") < upper)).all(axis=None)


def test_order_is_ignored_and_what_is_left_out_is_named():
    counts = example("counts").iloc[::-1, ::-1].assign(Unclassified=2)
    counts.loc["sim-02"] = 0
    data = load_mixtures(counts, example("nominal").drop("sim-03"), example("samples"))
    expected = example("counts").drop(["sim-02", "sim-03"])
    np.testing.assert_array_equal(data.controls.counts, expected)
    assert "'Unclassified', so 116 reads" in data.description
    assert "'sim-02', 'sim-03'" in data.description


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nominal": None}, "both `counts` and `nominal`"),
        ({"nominal": example("nominal").drop("sim-21")}, "none in 'P2'"),
        ({"nominal": example("nominal").iloc[::20]}, "none is left"),
        ({"counts": example("counts").apply(lambda row: row / row.sum(), axis=1)}, "read counts"),
        ({"batch": "Run"}, "Run"),
    ],
)
def test_tables_that_cannot_be_studied(change, message):
    tables = {name: example(name) for name in ("counts", "nominal", "samples")}
    with pytest.raises(InputError, match=message):
        load_mixtures(**tables | change)
