"""Time the regressions beside nnet, glmnet, scikit-learn and statsmodels, and as studies grow.

Times are CPU seconds on one thread, from tables in memory, and include building the design. A
peer that is not installed is named as such, with no time.
"""

import json
import shutil
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import biascal
from benchmarks.memory import peak_mb
from biascal.book.regression.checks import coverage
from biascal.book.regression.simulate import simulate
from biascal.defaults import SEED
from biascal.io.costea import phase2
from biascal.regression.design import build_design
from biascal.regression.formula import parse
from biascal.regression.multinomial import fit_multinomial, ridge_path
from biascal.regression.solution import Data

FORMULAS = {"plain": "0 + Specimen + Protocol", "lab": "0 + Specimen + Protocol + Lab"}
PENALTIES = np.geomspace(1e5, 1, 25)


def run():
    """Every row: work, ours_s, peer, peer_s, agree, and peak_mb where memory is measured."""
    return [*costea(), *growth()]


def costea():
    """Rows for the slides' table. The answers agree if the peer's loss is within 1 of ours."""
    study = phase2()
    counts = study.counts.to_numpy()
    data, in_r, rows = Data(counts, counts >= 0), _r_peers(study), []
    for key, formula in FORMULAS.items():

        def ours(formula=formula):
            design = build_design(parse(formula), study.sheet)
            return fit_multinomial(design, data).neg_log_likelihood

        seconds, loss = _timed(ours, repeats=9)
        design = pd.get_dummies(study.sheet[parse(formula).columns], drop_first=True, dtype=float)
        peers = {"nnet": in_r.get(key)}
        for name, module, fit in PYTHON_PEERS:
            peers[name] = _timed(fit, design.to_numpy(), counts) if find_spec(module) else None
        for name, peer in peers.items():
            rows.append(_row(f"Costea multinomial, {formula}", seconds, loss, name, peer))

    def path():
        # glmnet cannot converge with the specimens unpenalised, as taxa are absent from them, so
        # both sides solve its usual problem: a ridge on everything but the intercept.
        design = build_design(parse(FORMULAS["plain"]), study.sheet)
        design = design.with_terms(specimen=(), bias=(("Specimen",), ("Protocol",)))
        fits = ridge_path(design, data, PENALTIES)
        return [f.neg_log_likelihood + f.precision / 2 * (f.parameters.bias**2).sum() for f in fits]

    rows.append(
        _row(
            "Costea ridge path, 25 penalties", *_timed(path, repeats=5), "glmnet", in_r.get("ridge")
        )
    )

    seconds, converged, peak = _apart(_logistic_normal)
    row = _row("Costea logistic-normal with intervals", seconds, np.nan, "nnet", in_r.get("plain"))
    # nnet fits the plain multinomial, so there is no common answer to check.
    return [*rows, {**row, "agree": None if converged else False, "peak_mb": peak}]


def growth():
    """The usual size, then ten times the samples or the taxa, in tables with few zeros."""
    sizes = [(100, 300), (1000, 300), (100, 3000), (1000, 2000)]
    return [_simulated(samples, taxa, 2) for samples, taxa in sizes]


def _simulated(samples, taxa, specimens):
    seconds, covered, peak = _apart(_compare_simulated, samples, taxa, specimens)
    work = f"compare {samples:,} samples x {taxa:,} taxa, {specimens} specimens + 8 columns, tested"
    # With no peer, the check is that the intervals hold the simulated truth.
    row = {"work": work, "ours_s": seconds, "peer": None, "peer_s": None}
    return {**row, "agree": 0.93 <= covered <= 0.98, "peak_mb": peak}


def _compare_simulated(samples, taxa, specimens):
    rng = np.random.default_rng(SEED)
    levels = {"Specimen": specimens, "Protocol": 4, "Lab": 6}
    sheet = pd.DataFrame({c: rng.permutation(samples) % n for c, n in levels.items()}).astype(str)
    sheet = sheet.rename(index="s{}".format)
    design = build_design(parse(FORMULAS["lab"]), sheet)
    counts, truth = simulate(design, rng, taxa, depth=50 * taxa)
    names = [f"taxon{number}" for number in range(taxa)]
    table = pd.DataFrame(counts, sheet.index, names)
    seconds, fit = _timed(lambda: biascal.compare(table, sheet, FORMULAS["lab"], test="Protocol"))
    bias = fit.coefficients[fit.coefficients["term"].isin(fit.bias_terms)]
    return seconds, coverage(bias, pd.DataFrame(truth, design.coefficients[0], names))[0]


def _logistic_normal():
    study, compare = phase2(), biascal.compare
    seconds, fit = _timed(compare, study.counts, study.sheet, FORMULAS["plain"], repeats=3)
    return seconds, fit.fit["converged"]


def _merged(design, counts):
    """Peers get the same shortcut as we take: samples with one design row are summed."""
    rows, codes = np.unique(design, axis=0, return_inverse=True)
    return rows, pd.DataFrame(counts).groupby(codes).sum().to_numpy()


def _scikit_learn(design, counts):
    from sklearn.linear_model import LogisticRegression

    design, counts = _merged(design, counts)
    rows, taxa = np.nonzero(counts)
    model = LogisticRegression(C=np.inf, tol=1e-7, max_iter=20_000)
    model.fit(design[rows], taxa, sample_weight=counts[rows, taxa])
    return -counts[rows, taxa] @ model.predict_log_proba(design)[rows, taxa]


def _statsmodels(design, counts):
    """MNLogit takes no counts, so this is the Poisson model that has the same optimum."""
    from statsmodels.api import GLM, families

    design, counts = _merged(design, counts)
    samples, taxa = counts.shape
    terms = np.kron(np.c_[np.ones(samples), design], np.eye(taxa)[:, 1:])
    columns = np.c_[np.kron(np.eye(samples), np.ones((taxa, 1))), terms]
    fit = GLM(counts.ravel(), columns, families.Poisson()).fit(tol=0.1, wls_method="qr")
    expected = fit.fittedvalues.reshape(counts.shape)
    return -(counts * np.log(expected / expected.sum(axis=1, keepdims=True))).sum()


PYTHON_PEERS = [
    ("scikit-learn", "sklearn", _scikit_learn),
    ("statsmodels", "statsmodels", _statsmodels),
]


def _r_peers(study):
    if not shutil.which("Rscript"):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("counts", "sheet", "penalties", "found")]
        study.counts.to_csv(files[0])
        study.sheet.to_csv(files[1])
        np.savetxt(files[2], PENALTIES)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), *files], check=True)
        found = json.loads(files[3].read_text()) or {}
    return {key: (peer["seconds"], peer["value"]) for key, peer in found.items()}


def _row(work, seconds, loss, name, peer):
    row = {"work": work, "ours_s": seconds}
    if peer is None:
        return {**row, "peer": f"{name} (not installed)", "peer_s": None, "agree": None}
    excess = np.subtract(peer[1], loss)
    agree = bool(np.all((excess > -1e-3) & (excess < 1)))
    return {**row, "peer": name, "peer_s": peer[0], "agree": agree}


def _timed(work, *arguments, repeats=1):
    times = []
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for _ in range(repeats):
            start = time.process_time()
            value = work(*arguments)
            times.append(time.process_time() - start)
    return min(times), value


def _apart(work, *arguments):
    """Run in a fresh process, and add its peak memory in MB."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()


def _with_peak(work, *arguments):
    return *work(*arguments), peak_mb()
