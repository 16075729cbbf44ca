"""Each estimator against an independent solution, published values, or a simulated truth."""

from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, xlogy

import biascal
from biascal.book.assemble import claims_table
from biascal.book.regression.simulate import crossed
from biascal.regression import weighted
from biascal.simplex import centre, closure

PLAIN = "0 + Specimen + Protocol"


def dummies(sheet):
    return pd.get_dummies(sheet[["Specimen", "Protocol"]], prefix_sep="").drop(columns="ProtocolP1")


@pytest.mark.parametrize("seed", range(3))
def test_least_squares_is_the_minimum_norm_solution(study, wide, seed):
    made = study(seed=seed, absent=0.25)
    x, logs = dummies(made.sheet), np.log1p(made.counts.to_numpy())
    present = (made.counts.groupby(made.sheet.Specimen).transform("sum") > 0).to_numpy(float)
    projections = [np.diag(p) - np.outer(p, p) / p.sum() for p in present]
    matrix = np.vstack([np.kron(row, p) for row, p in zip(x.to_numpy(), projections, strict=True)])
    target = np.concatenate([p @ row for p, row in zip(projections, logs, strict=True)])
    expected = np.linalg.lstsq(matrix, target)[0]
    fit = made.fit(model="least-squares")
    np.testing.assert_allclose(wide(fit).loc[x.columns].fillna(0).stack(), expected, atol=1e-7)
    np.testing.assert_allclose(
        np.ravel(fit.residuals.fillna(0)), target - matrix @ expected, atol=1e-7
    )


def test_least_squares_matches_the_slides(phase2, wide):
    sheet = phase2.sheet.query("Lab == '1'")
    fit = biascal.compare(phase2.counts.loc[sheet.index], sheet, PLAIN, model="least-squares")
    found = wide(fit).loc[["SpecimenA", "SpecimenB", "ProtocolQ", "ProtocolW"]]
    slides = [[0.965, np.nan, -0.304], [0.511, 1.077, 0.357], [0.456, 0.02, -0.232]]
    slides.append([0.367, 0.063, -0.134])
    np.testing.assert_allclose(found[phase2.counts.columns[:3]], slides, atol=5e-4)


def test_known_compositions_give_metacals_efficiencies(public, shared, wide):
    metacal = pd.read_csv(shared("reference/metacal-brooks-bias.csv"), index_col=0)
    files = public("brooks2015-observed.csv"), public("brooks2015-sample-data.csv")
    options = {"nominal": public("brooks2015-actual.csv"), "model": "least-squares"}
    pooled = biascal.compare(*files, "1", intervals="cluster", **options)
    np.testing.assert_allclose(np.exp(wide(pooled).iloc[0][metacal.index]), metacal.estimate, 1e-7)
    error = wide(pooled, "standard_error").iloc[0][metacal.index]
    np.testing.assert_allclose(error, np.log(metacal.gm_se), rtol=0.25)
    plates = np.exp(wide(biascal.compare(*files, "0 + Plate", draws=20, **options)))
    np.testing.assert_allclose(plates[metacal.index].T, metacal[["plate1", "plate2"]], 1e-7)


@pytest.mark.parametrize("penalty", [0, 30])
def test_multinomial_is_scipys_optimum(study, wide, penalty):
    made = study(taxa=5, absent=0, depth=300, spread=0.5)
    x, counts = dummies(made.sheet), made.counts.to_numpy()

    def loss(flat):
        values = flat.reshape(4, 5)
        logs = log_softmax(x.to_numpy(float) @ values, axis=1)
        return -(counts * logs).sum() + penalty / 2 * (values[2:] ** 2).sum()

    best = minimize(loss, np.zeros(20)).x.reshape(4, 5)
    fit = made.fit(model="multinomial", penalty=penalty)
    np.testing.assert_allclose(wide(fit).loc[x.columns], centre(best), atol=1e-4)
    deviance = 2 * xlogy(counts, closure(counts) / fit.fitted.to_numpy()).sum()
    assert fit.fit["deviance"] == pytest.approx(deviance)
    assert fit.fit["df_residual"] == (18 - 4) * (5 - 1)


def test_multinomial_reaches_the_optimum_on_the_slides_table(phase2):
    plain, lab = (
        biascal.compare(phase2.counts, phase2.sheet, formula, model="multinomial", draws=20).fit
        for formula in (PLAIN, PLAIN + " + Lab")
    )
    assert plain["neg_log_likelihood"] == pytest.approx(2967154.917, abs=1e-3)
    assert lab["neg_log_likelihood"] == pytest.approx(2949317.531, abs=1e-3)
    assert lab["likelihood_ratio"]["Lab"] == {"statistic": pytest.approx(35674.77), "df": 375}


def test_cross_validation_shrinks_noise_and_spares_bias(study):
    def kept(bias):
        made = study(taxa=30, bias=bias)
        ridge, free = (made.fit(model="multinomial", penalty=p) for p in ("cv", 0))
        return np.log(ridge.effects.typical_fold).sum() / np.log(free.effects.typical_fold).sum()

    assert kept(0.0) < 0.5 and kept(1.0) > 0.8


def test_specimens_are_never_shrunk(study, wide, model):
    made = study(absent=0, bias=0.0, noise=0.05, spread=1.0, depth=1e5)
    found = wide(made.fit(model=model, penalty=1e9))
    truth = made.truth.sub(made.truth.mean(axis=1), axis=0)
    np.testing.assert_allclose(found.loc[truth.index], truth, atol=0.1)
    assert found.filter(like="Protocol", axis=0).abs().max(axis=None) < 1e-3


def test_rare_taxa_need_no_pseudocount(study, wide):
    made = study(crossed(40, Specimen=1, Protocol=2), taxa=40, depth=40, absent=0, spread=0.5)
    assert (made.counts == 0).mean(axis=None) > 0.4

    def slope(model):
        found = wide(made.fit(model=model)).loc["ProtocolP2"]
        return np.polyfit(made.truth.loc["ProtocolP2"], found, 1)[0]

    assert slope("least-squares") < 0.6
    assert slope("poisson") == pytest.approx(1, abs=0.15)
    assert 0.75 < slope("logistic-normal") < slope("poisson")


@pytest.mark.parametrize("model", ["logistic-normal", "poisson"])
def test_random_effects_recover_their_variances(study, model):
    sheet = crossed(2, Specimen=2, Protocol=2, Lab=8)
    made = study(sheet, PLAIN + " + (1 | Lab)", taxa=40, bias=0.6, noise=0.2, absent=0)
    noise = made.fit(model=model).noise.median()
    assert noise["Lab"] == pytest.approx(0.6, rel=0.15)
    assert noise["sample"] == pytest.approx(0.2, rel=0.15)


def test_order_changes_nothing(study, wide, model):
    made = study(depth=500)
    counts = made.counts.sample(frac=1, random_state=1).T.sample(frac=1, random_state=2).T
    first, second = (
        s.fit(model=model, test="Protocol") for s in (made, made._replace(counts=counts))
    )
    for column in ("estimate", "lower"):
        pd.testing.assert_frame_equal(wide(first, column), wide(second, column))
    pd.testing.assert_frame_equal(first.tests, second.tests)
    assert list(second.fitted.index) == list(counts.index)

    # New names defeat the sorting on input, so this checks the estimators themselves.
    def backwards(name):
        return name[:-3] + str(999 - int(name[-3:]))

    counts = made.counts.rename(index=backwards, columns=backwards)
    renamed = made._replace(counts=counts, sheet=made.sheet.rename(backwards)).fit(model=model)
    np.testing.assert_allclose(wide(renamed).iloc[:, ::-1], wide(first), atol=1e-4)


def test_the_solver_for_large_studies_agrees_with_the_direct_one(study, wide, model, monkeypatch):
    made = study(taxa=20)
    direct = made.fit(model=model)
    monkeypatch.setattr(weighted, "DIRECT_UP_TO", 0)
    iterative = made.fit(model=model)
    np.testing.assert_allclose(wide(iterative), wide(direct), atol=2e-3)
    errors = (wide(fit, "standard_error") for fit in (iterative, direct))
    np.testing.assert_allclose(*errors, rtol=0.05)


def test_a_contrast_is_a_change_of_reference(study, wide):
    made = study(absent=0)
    contrast = made.fit(model="poisson").contrast({"ProtocolP3": 1, "ProtocolP2": -1})
    moved = made.fit(model="poisson", reference={"Protocol": "P2"})
    for column in ("estimate", "lower", "upper"):
        np.testing.assert_allclose(
            contrast[column], wide(moved, column).loc["ProtocolP3"], atol=2e-3
        )


def test_shares_and_percentages_agree_with_deep_counts(study, wide):
    made = study(depth=1e8, absent=0)
    percent = made._replace(counts=100 * made.counts.div(made.counts.sum(axis=1), axis=0))
    np.testing.assert_allclose(wide(percent.fit()), wide(made.fit()), atol=0.01)
    with pytest.raises(biascal.InputError, match="holds shares"):
        percent.fit(model="multinomial")


def test_the_chapter_differs_from_the_slides_only_where_they_had_not_converged():
    executed = nbformat.read(
        Path(__file__).parents[2] / "notebooks/07_regression_framework.ipynb", 4
    )
    claims = claims_table({"07": executed})
    assert claims.groupby("kind").agrees.agg(["size", "sum"]).T.to_dict("list") == {
        "exact": [39, 39],
        "not-reproducible": [16, 0],
    }
