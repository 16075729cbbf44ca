"""Telling the mock's own sequences from their relatives."""

import numpy as np
import pandas as pd

from biascal.io.load import load_experiment

NOMINAL = {"Staphylococcus aureus": 1, "Listeria monocytogenes": 1}
MOCKS = {"nominal": NOMINAL, "controls": ["m1", "m2"]}
GENERA = ["Staphylococcus"] * 3 + ["Listeria", "Prevotella"]
TAXONOMY = {f"ASV{at}": f"g__{genus}" for at, genus in enumerate(GENERA)}
# ASV1 is the strain's second operon. ASV2 fills the samples, and 1% of it leaks into the mocks.
READS = pd.DataFrame(
    [[80, 15, 7, 898, 0], [85, 12, 6, 897, 0], [10, 0, 590, 5, 395], [0, 0, 700, 0, 300]],
    ["m1", "m2", "skin", "nose"],
    list(TAXONOMY),
)


def test_own_sequences_are_those_that_the_controls_hold_and_not_by_a_leak():
    found = load_experiment(READS, taxonomy=TAXONOMY, rank="genus", **MOCKS)
    assert found.own_features == {"Staphylococcus": ["ASV0", "ASV1"], "Listeria": ["ASV3"]}
    expected = [[7 / 102, 0, 0], [6 / 103, 0, 0], [590 / 600, 0, 0], [1, 0, 0]]
    np.testing.assert_allclose(found.relatives.toarray(), expected)


def test_a_saved_calibration_remembers_them():
    first = load_experiment(READS, taxonomy=TAXONOMY, rank="genus", **MOCKS)
    saved = {"members": list(first.own_features), "own_features": first.own_features}
    later = load_experiment(READS[2:], taxonomy=TAXONOMY, rank="genus", **saved)
    np.testing.assert_array_equal(later.relatives.toarray(), first.relatives.toarray()[2:])


def test_a_genus_column_is_all_relatives_unless_the_nominal_table_names_it():
    genera = READS.T.groupby(GENERA, sort=False).sum().T
    by_species = load_experiment(genera, **MOCKS)
    assert by_species.relatives.toarray()[2:].tolist() == [[1, 1, 0], [1, 0, 0]]
    by_genus = load_experiment(genera, nominal={"Staphylococcus": 1, "Listeria": 1}, controls="m1")
    assert by_genus.relatives.nnz == 0


def test_features_keep_the_input_and_point_to_their_columns():
    found = load_experiment(READS, taxonomy=TAXONOMY, rank="genus", exclude=["ASV1"])
    np.testing.assert_array_equal(found.features.reads.toarray(), READS)
    assert found.features.taxon.tolist() == [0, -1, 0, 1, 2]
    assert found.counts.loc["m1"].tolist() == [87, 898, 0]
