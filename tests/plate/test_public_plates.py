"""The default method on the public data, against its targets and metacal's values."""

import numpy as np
import pandas as pd
import pytest

from biascal import calibrate, validate
from biascal.book.datasets import plates as public_plates
from biascal.io.public import sources
from biascal.plate.folds import ALWAYS_TRAINS, grouped_folds
from biascal.plate.holdout import held_out
from biascal.plate.scores import judge


@pytest.fixture(autouse=True)
def _public_data(public):
    for name in sources():
        public(name)


def scores(given, folds, rows=slice(None)):
    plate, folds = given.controls[rows], folds[rows]
    predicted = held_out(plate, folds, given.settings, given.rng())
    return pd.Series(judge(predicted, plate.nominal[folds != ALWAYS_TRAINS]).summary())


def test_brooks():
    given = calibrate(**public_plates.brooks()).plate
    folds = grouped_folds(given.controls.nominal)
    five, two = scores(given, folds), scores(given, np.minimum(folds, 0))
    assert five.contained >= 73 and five.mean_width <= 0.11 and five.mean_l1 <= 0.09
    assert two.contained >= 72 and two.mean_width <= 0.21
    one = sum(scores(given, np.minimum(folds, 0), given.controls.batch == b) for b in (0, 1))
    assert one.contained >= 72 and one.mean_width / 2 <= 0.23


def test_brooks_efficiencies_agree_with_metacal(shared):
    metacal = pd.read_csv(shared("reference/metacal-brooks-bias.csv"), index_col=0).estimate
    ours = calibrate(**public_plates.brooks() | {"batch": None}).bias.set_index("taxon")
    assert metacal.between(ours.lower[metacal.index], ours.upper[metacal.index]).all()
    np.testing.assert_allclose(ours.efficiency[metacal.index], metacal, rtol=0.05)


def test_costea():
    checked = validate(**public_plates.costea())
    ours, raw = checked.validation.iloc[0], checked.validation.iloc[1]
    assert raw.median_l1 == pytest.approx(0.534, abs=0.001)
    assert ours.contained >= 26 and ours.median_l1 < 0.13
    assert checked.batches.set_index("batch").noise.idxmin() == "W"


def test_karstens():
    found = scores(calibrate(**public_plates.karstens()).plate, np.arange(9) % 3)
    assert found.contained >= 7 and found.mean_width <= 0.35
    assert found.median_l1 < 0.78 / 2


def test_li():
    result = calibrate(**public_plates.li())
    roles = result.controls.groupby("role").verdict
    assert roles.size().to_dict() == {"blank": 21, "control": 5}
    assert "fail" not in set(roles.get_group("control"))
    assert result.bias.taxon.nunique() == 8
    assert "Halomonas" in result.contaminants.taxon[0]
