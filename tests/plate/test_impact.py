"""`impact`: which conclusions survive."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from biascal import InputError, impact


@pytest.fixture
def misleading():
    """B truly rises from 20% to 30%, but a bloom of the easily detected A makes it seem to fall."""
    rng = np.random.default_rng(0)
    truth = np.repeat([[1, 1, 1], [5, 20, 75], [30, 30, 40]], [4, 8, 8], axis=0)
    seen = truth * [20, 1, 1] * np.exp(rng.normal(0, 0.05, truth.shape))
    counts = pd.DataFrame((100 * seen).round(), [f"s{n}" for n in range(20)], list("ABC"))
    sheet = pd.DataFrame({"Group": np.repeat(["", "before", "after"], [4, 8, 8])}, counts.index)
    sheet["Group"] = sheet["Group"].replace({"before": "1", "after": "2"})
    nominal = pd.DataFrame(1 / 3, counts.index[:4], counts.columns)
    return {"counts": counts, "samples": sheet, "nominal": nominal, "group": "Group"}


def test_a_sign_that_bias_has_flipped_is_reversed(misleading):
    result = impact(**misleading)
    changes = result.fold_changes.set_index(["measure", "taxon"])
    flipped = changes.loc["share", "B"]
    assert (flipped.raw_conclusion, flipped.verdict) == ("lower", "reversed")
    assert np.exp(flipped.calibrated) == pytest.approx(1.5, rel=0.1)
    np.testing.assert_allclose(changes.loc["ratio"].calibrated, changes.loc["ratio"].raw, atol=0.02)
    overall = result.conclusions.set_index("measure")
    assert overall.calibrated["aitchison"] == pytest.approx(overall.raw["aitchison"], rel=0.01)
    assert overall.verdict["shannon"] == "reversed"
    assert list(overall.loc["dominant"].calibrated_taxon) == ["C", "C"]


def test_without_controls_it_gives_the_bias_that_would_flip_a_sign(misleading):
    result = impact(misleading["counts"][4:], "Group", samples=misleading["samples"])
    shares = result.fold_changes.query("measure == 'share'").set_index("taxon")
    assert list(shares.verdict) == ["invariant", "unchecked", "invariant"]
    assert 1 < shares.flipping_bias["B"] < 20  # the true bias, of 20, does flip it


def test_results_do_not_depend_on_jobs(plate):
    options = plate(others=10, effect=0.5)[0] | {"group": "Group"}
    assert_frame_equal(impact(**options).fold_changes, impact(**options, jobs=2).fold_changes)


def test_one_group_is_refused(misleading):
    with pytest.raises(InputError, match="must split the samples"):
        impact(**misleading | {"samples": misleading["samples"].assign(Group="all")})


def test_groups_as_people_type_them(misleading):
    misleading["samples"].loc["s4", "Group"] = "NA"
    assert "s4" not in set(impact(**misleading).diversity["sample"])
    misleading["samples"].loc["s4", "Group"] = "1.0"
    with pytest.raises(InputError, match="differ only in"):
        impact(**misleading)
