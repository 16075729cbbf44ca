"""Names that HTML, Markdown, Matplotlib or a spreadsheet would interpret come out as typed."""

import csv
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pypandoc
import pytest

from biascal.cli import main
from biascal.io.bundled import bundled
from biascal.io.load import load_experiment, read_sheet
from biascal.report.execute import Execution

TAXA = ["<script>alert(1)</script>", "=1+1", "$x_1$", 'it\'s "q"', "{0} {a}", r"$\no$ *b* `c`"]
SAMPLES = [f"{name} #{copy}" for copy in (1, 2, 3) for name in TAXA]
LEVELS = ["=2+2 <img src=x>", r"$\no_1$ {b}"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.made_by_names = "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        if ("src", "x") in attrs:
            self.made_by_names.append(tag)

    def handle_data(self, data):
        if self.lasttag == "script" and data == "alert(1)":
            self.made_by_names.append("script")
        self.text += data


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    index = pd.Index(SAMPLES, name="sample")
    pd.DataFrame(rng.integers(500, 900, (18, 6)), index, TAXA).to_csv("counts.csv")
    pd.DataFrame(1, index[:6], TAXA).to_csv("nominal.csv")
    sheet = {"Protocol": LEVELS * 9, "Specimen": np.repeat(TAXA[:3], 6)}
    pd.DataFrame(sheet, index).to_csv("sheet.csv")
    return tmp_path / "results"


def check_outputs(folder, shown, page="report.html"):
    for path in folder.glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    check_page((folder / page).read_text(encoding="utf-8"), shown)


def check_page(html, shown):
    page = Page(html)
    assert not page.made_by_names
    assert [name for name in shown if name not in page.text] == []


def column(path, name):
    return set(pd.read_csv(path)[name].str.removeprefix("'"))


def test_through_calibrate(files):
    flags = ["counts.csv", "--samples", "sheet.csv", "--batch", "Protocol"]
    assert main(["calibrate", *flags, "--nominal", "nominal.csv"]) == 0
    check_outputs(files, TAXA + LEVELS)
    assert column(files / "calibrated.csv", "taxon") == set(TAXA)
    assert column(files / "calibrated.csv", "sample") == set(SAMPLES[6:])
    assert column(files / "bias.csv", "batch") == set(LEVELS)
    assert list(read_sheet(files / "controls.csv").index) == SAMPLES[:6]

    again = load_experiment("counts.csv", nominal="nominal.csv", name_map=files / "matches.csv")
    assert again.matches["evidence"].tolist() == ["name map"] * 6
    saved = str(files / "calibration.json")
    assert main(["calibrate", *flags, "--calibration", saved, "-o", "b"]) == 0
    assert column("b/calibrated.csv", "taxon") == set(TAXA)


def test_through_validate(files):
    flags = ["--samples", "sheet.csv", "--batch", "Protocol", "--nominal", "nominal.csv"]
    assert main(["validate", "counts.csv", *flags]) == 0
    check_outputs(files, [], "validation.html")
    assert column(files / "held_out.csv", "sample") == set(SAMPLES[:6])


def test_through_impact(files):
    flags = ["--samples", "sheet.csv", "--group", "Protocol", "--nominal", "nominal.csv"]
    assert main(["impact", "counts.csv", *flags]) == 0
    check_outputs(files, LEVELS, "impact.html")
    assert column(files / "group_fold_changes.csv", "taxon") == set(TAXA)


def test_through_compare(files):
    flags = ["--samples", "sheet.csv", "--formula", "0 + Specimen + Protocol"]
    assert main(["compare", "counts.csv", *flags, "--harmonise", "Protocol"]) == 0
    check_outputs(files, LEVELS)  # the taxa are in a figure, which `$\no$` as a formula would break
    assert column(files / "coefficients.csv", "taxon") == set(TAXA)
    assert f"Protocol{LEVELS[0]}" in column(files / "coefficients.csv", "term")


def test_through_a_notebooks_parameters_and_markdown(files):
    sheet = pd.read_csv("sheet.csv").rename(columns={"Protocol": TAXA[3] + TAXA[4]})
    sheet.to_csv("{0} it's.csv", index=False)
    parameters = {
        "counts": "counts.csv",
        "nominal": "nominal.csv",
        "samples": "{0} it's.csv",
        "batch": TAXA[3] + TAXA[4],
        "exclude": [TAXA[5]],
        "output": "results",
    }
    template = bundled("notebooks/templates/calibrate.py")
    notebook = Execution(template, parameters, files.parent).run()
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    markdown = "\n\n".join(data.get("text/markdown", "") for data in outputs)
    check_page(pypandoc.convert_text(markdown, "html", "gfm", ["--wrap=none"]), TAXA)
    assert column(files / "bias.csv", "batch") == set(LEVELS)
    assert column(files / "calibrated.csv", "taxon") == set(TAXA[:5])
