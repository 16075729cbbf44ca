"""Reagents are subtracted, and what is real stays."""

import numpy as np
import pandas as pd
import pytest

from biascal import calibrate
from biascal.simplex import closure

DESIGN = {"samples": 40, "others": 40, "blanks": 3, "contaminants": 10, "least_biomass": 0.002}
REAGENTS = [f"t{n}" for n in range(48, 58)]


@pytest.mark.parametrize("biomass", ["DNA", None])
def test_reagents_are_named_and_subtracted_but_not_deleted(plate, biomass):
    options, _ = plate(**DESIGN)
    result, counts = (
        calibrate(**options, biomass=biomass),
        options["counts"].filter(regex="^s", axis=0),
    )
    found = result.contaminants.query("source == 'reagent'").set_index("taxon")
    removed = found.mean_share_in_samples * found.part_subtracted
    assert removed.drop(REAGENTS, errors="ignore").sum() < 0.01 * removed.sum()
    seen = counts[REAGENTS].sum(axis=1) / counts.sum(axis=1)
    assert seen.max() > 0.3 and result.wide[REAGENTS].sum(axis=1).mean() < seen.mean() / 5
    assert ((result.wide > 0) == (counts > 0)).all(axis=None)
    np.testing.assert_allclose(result.samples.reagent_share, seen, atol=0.12)


def test_a_contaminant_that_is_also_real_keeps_its_share(plate):
    options, _ = plate(**DESIGN)
    counts, richest = options["counts"], options["samples"].DNA.tail(40).idxmax()
    main = counts.loc["blank0", REAGENTS].idxmax()
    counts.loc[richest, main] += round(counts.loc[richest].sum() * 0.05)
    row = (
        calibrate(**options, biomass="DNA")
        .calibrated.set_index(["sample", "taxon"])
        .loc[richest, main]
    )
    assert row.lower > 0 and 0.5 < row.estimate / row.observed < 2


@pytest.mark.parametrize("donor", ["mock0", "s0"])
def test_a_blank_full_of_another_library_is_flagged_and_teaches_nothing(plate, donor):
    options, _ = plate(**DESIGN)
    options["samples"].loc["s0", "DNA"] = 1
    options["counts"].loc["s0", REAGENTS] = 0
    clean = calibrate(**options, biomass="DNA").wide
    options["counts"].loc["blank0"] += options["counts"].loc[donor]
    options["counts"].loc["blank1"] = 0
    result = calibrate(**options, biomass="DNA")
    verdicts = result.controls.set_index("sample").verdict
    assert list(verdicts[["blank0", "blank1", "blank2"]]) == ["fail", "warn", "pass"]
    real = clean.columns[:48]
    assert (result.wide[real].sum() > 0.9 * clean[real].sum()).all()


def test_a_burst_of_cross_talk_into_a_blank_is_not_subtracted_from_samples(plate):
    options, _ = plate(**DESIGN)
    before = calibrate(**options, biomass="DNA").wide
    rare = (before.iloc[:, 8:48].mean() - 0.002).abs().idxmin()
    options["counts"].loc["blank0", rare] += 200
    result = calibrate(**options, biomass="DNA")
    assert result.wide[rare].sum() == pytest.approx(before[rare].sum(), rel=0.1)


def test_each_batch_has_its_own_profile(plate):
    options, _ = plate(**DESIGN | {"batches": 2, "blanks": 4, "controls": 4})
    counts, second = options["counts"], options["samples"].Run == 1
    for taxon in REAGENTS:
        counts[f"{taxon}b"], counts[taxon] = counts[taxon] * second, counts[taxon] * ~second
    # What contaminates the first run is real in the second.
    real = second & counts.index.str.startswith("s")
    counts.loc[real, REAGENTS[0]] = 1500
    result = calibrate(**options, batch="Run", biomass="DNA")
    kept, seen = result.wide, counts.div(counts.sum(axis=1), axis=0).loc[result.wide.index]
    kept.loc[real[kept.index], REAGENTS[0]] -= seen[REAGENTS[0]]
    assert kept.loc[real[kept.index], REAGENTS[0]].min() > -0.005
    assert kept.loc[~real[kept.index], REAGENTS].sum(axis=None) < 0.1 * seen[REAGENTS].sum(
        axis=None
    )
    assert kept.iloc[:, 58:].sum(axis=None) < 0.1 * seen.iloc[:, 58:].sum(axis=None)


def test_a_dirty_dilution_series_needs_no_biomass_column():
    rng = np.random.default_rng(0)
    odds = np.repeat(0.15 * 2.0 ** np.arange(6), 3)[:, None]
    weights = np.c_[np.tile([0.5, 0.3, 0.15, 0.05], (18, 1)), odds * rng.dirichlet(np.ones(20))]
    seen = closure(weights * np.exp(rng.normal(0, 0.1, weights.shape)))
    counts = pd.DataFrame(rng.multinomial(50_000, seen)).add_prefix("t").add_prefix("d", axis=0)
    known = counts.index[np.arange(18) % 3 > 0]
    result = calibrate(counts, nominal=pd.DataFrame(0.25, known, counts.columns[:4]))
    assert "fail" not in set(result.controls.verdict)
    np.testing.assert_allclose(result.wide.iloc[:, :4], 0.25, atol=0.07)
