import numpy as np
import pandas as pd

from biascal.io import costea


def test_phase2_is_the_slides_table(public, shared):
    public("costea2017-counts.motus")
    expected = pd.read_csv(shared("reference/costea-taxa.csv"))
    study = costea.phase2()
    assert list(study.counts.columns) == list(expected["taxon"])
    assert study.counts.to_numpy().sum() == 752_468
    seen = study.counts.groupby(study.sheet["Specimen"]).sum() > 0
    np.testing.assert_array_equal(seen.T, expected[["present_A", "present_B"]])
    assert study.sheet.nunique().to_dict() == {
        "Specimen": 2,
        "Protocol": 3,
        "Lab": 4,
        "Library": 74,
        "Cell": 11,
    }


def test_phase3_holds_the_whole_mock_in_every_sample(public):
    public("costea2017_metaphlan2_profiles.rda")
    study = costea.phase3()
    members = study.nominal.columns[study.nominal.iloc[0] > 0]
    assert (len(study.counts), len(members)) == (29, 10)
    assert study.counts.columns.is_unique
    np.testing.assert_allclose(study.nominal.sum(axis=1), 1)
    assert (study.counts[members] > 0).all(axis=None)
    share = study.counts[members].sum(axis=1)
    assert (round(share.min(), 2), round(share.max(), 2)) == (0.03, 0.78)
