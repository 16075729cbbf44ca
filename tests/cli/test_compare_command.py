"""`biascal compare` and its notebook, as users run them."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from biascal.cli import main
from biascal.io.bundled import bundled
from biascal.report.execute import Execution

EXAMPLE = bundled("data/example/protocols")
FILES = ["counts.csv", "--samples", "sheet.csv"]
PLAIN = "0 + Specimen + Protocol"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The example as a user's files, with labs that look like numbers."""
    monkeypatch.chdir(tmp_path)
    pd.read_csv(EXAMPLE / "simulated-counts.csv").to_csv("counts.csv", index=False)
    sheet = pd.read_csv(EXAMPLE / "simulated-samples.csv").replace({"Lab": {"L1": "9", "L2": "15"}})
    sheet.assign(Kit=sheet.Protocol, Site="here").to_csv("sheet.csv", index=False)
    return tmp_path / "results"


def run(formula, *flags):
    return main(["compare", *FILES, "--formula", formula, *flags])


def test_the_example_recovers_its_truth_in_an_offline_report(folder):
    assert main(["compare", "--example"]) == 0
    truth = pd.read_csv(EXAMPLE / "simulated-truth.csv", index_col=0).stack()
    found = pd.read_csv(folder / "coefficients.csv", index_col=[0, 1]).loc[truth.index]
    assert truth.between(found.lower, found.upper).mean() > 0.9
    assert np.corrcoef(truth, found.estimate)[0, 1] > 0.9
    harmonised = pd.read_csv(folder / "harmonised.csv", index_col=0)
    assert len(harmonised) == 40 and np.allclose(harmonised.sum(axis=1), 1)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 6 and not re.search(r'<script|(src|href)="(?!data:)', page)


@pytest.mark.parametrize("model", ["logistic-normal", "least-squares", "multinomial", "poisson"])
def test_the_fixed_files_and_columns(folder, model, capsys):
    tests = ["--test", "Lab", "--test", "Lab:Protocol", "--permutations", "99", "--draws", "20"]
    assert run(PLAIN + " * Lab", "--model", model, *tests, "--no-report") == 0
    table = pd.read_csv(folder / "coefficients.csv")
    assert list(table)[:5] == ["term", "taxon", "estimate", "lower", "upper"]
    assert {"SpecimenS1", "ProtocolP2", "Lab15", "ProtocolP3:Lab15"} <= set(table.term)
    tests = pd.read_csv(folder / "tests.csv")
    assert list(tests)[:5] == ["term", "statistic", "p_value", "method", "unit"]
    assert list(tests.term) == ["Lab", "Lab:Protocol"] and tests.method.str.contains("permut").all()
    fit = json.loads((folder / "fit.json").read_text())
    assert (fit["n_samples"], fit["n_taxa"], fit["converged"]) == (40, 40, True)
    assert ("neg_log_likelihood" in fit) == (model == "multinomial")
    assert (folder / "run.json").exists() and not (folder / "report.html").exists()
    assert "Independent unit: sample" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("formula", "flags"),
    [
        ("0 + Specimen", "--test Specimen --permutations 19"),
        (PLAIN + " + (1 | Lab)", "--harmonise Lab --test Lab"),
        (PLAIN + " + Lab", "--numeric Lab --model multinomial --penalty cv --unit Specimen"),
    ],
)
def test_other_designs_get_a_report(folder, formula, flags):
    assert run(formula, *flags.split(), "--draws", "20") == 0
    text = re.sub(r"<[^>]*>", " ", (folder / "report.html").read_text(encoding="utf-8"))
    assert "Checks" in text and not re.search(r"\bnan\b", text)


@pytest.mark.parametrize(
    ("formula", "flags", "message"),
    [
        ("0 + Specimen + Protocl", "", "Protocl.*Protocol"),
        ("0 + Specimen +", "", "cannot be read"),
        ("y ~ Specimen", "", "no response"),
        ("", "", "is empty"),
        (PLAIN + " + Kit", "", "Protocol is confounded with Kit"),
        (PLAIN + " + Site", "", "same Site"),
        (PLAIN + " + (1 | Lab)", "--model multinomial", "no random effects"),
        (PLAIN, "--test Lab", "terms are"),
        (PLAIN, "--test Protocol --unit Protocol", "no replication"),
        (PLAIN, "--unit Library", "--unit"),
        (PLAIN, "--numeric Protocol", "P1"),
        (PLAIN, "--reference Protocol=X", "no level 'X'"),
        (PLAIN, "--reference X", "a column and a level"),
        (PLAIN, "--harmonise Specimen", "after the specimen"),
        (PLAIN, "--penalty much", "--penalty"),
        (PLAIN, "--penalty -1", "--penalty"),
        (PLAIN, "--pseudocount 1", "least-squares"),
        (PLAIN, "--permutations 5", "between 19"),
        (PLAIN, "--level 95", "--level"),
        (PLAIN, "--intervals posterior --unit Lab", "random effect"),
        (PLAIN, "--present-above 1e9", "two taxa"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(folder, capsys, formula, flags, message):
    assert run(formula, *flags.split()) == 2
    assert re.search(message, capsys.readouterr().err, re.DOTALL)
    assert not folder.exists()


def test_the_notebook_gives_the_commands_results(folder):
    assert run(PLAIN, "--test", "Protocol", "--unit", "Specimen", "--reference", "Protocol=P2") == 0
    parameters = {"counts": "counts.csv", "samples": "sheet.csv", "formula": PLAIN}
    parameters |= {
        "test": "Protocol",
        "unit": "Specimen",
        "reference": "Protocol=P2",
        "output": "notebook",
    }
    notebook = Execution(bundled("notebooks/templates/compare.py"), parameters, folder.parent).run()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "simulated" not in "".join(output.data.get("text/markdown", "") for output in outputs)
    for name in ("coefficients.csv", "tests.csv", "fit.json"):
        assert (folder.parent / "notebook" / name).read_bytes() == (folder / name).read_bytes()
