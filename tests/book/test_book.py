"""The report, built from the committed notebooks."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from biascal.book.assemble import Book
from biascal.book.catalogue import chapter_scripts
from biascal.book.claims import Claim
from biascal.book.ledger import claims_table, entries, tally
from biascal.book.render import write_html, write_pdf
from biascal.errors import FitError
from biascal.report.markdown import sentence


@pytest.fixture(scope="module")
def notebooks():
    return {path.stem: nbformat.read(path.with_suffix(".ipynb"), 4) for path in chapter_scripts()}


def page(notebooks, folder):
    write_html(Book(notebooks, ["brooks2015-actual.csv"], 1), folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def saying(text):
    output = new_output("display_data", {"text/markdown": text})
    return {"01_a": new_notebook(cells=[new_code_cell("'```'", outputs=[output])])}


def test_the_manuscript_is_reproduced(notebooks):
    claims = claims_table(notebooks).query("source.str.startswith('manuscript')")
    assert len(claims) >= 50
    assert claims.query("not agrees and kind != 'not-reproducible'").id.tolist() == []


def test_the_page_is_whole_and_offline(notebooks, tmp_path):
    html = page(notebooks, tmp_path)
    assert "<script" not in html and "<link" not in html
    assert set(re.findall(r'(?:src="|url\()(.{5})', html)) == {"data:"}
    assert "<math" in html and "<details>" in html and "<details open" not in html
    assert "$" not in re.sub(r"<pre.*?</pre>|<code.*?</code>", "", html, flags=re.S)
    anchors = re.findall(r' id="([^"]+)"', html)
    assert len(anchors) == len(set(anchors))
    links = {link.removeprefix("report.html#") for link in claims_table(notebooks).link}
    assert links <= set(re.findall(r'href="#([^"]+)"', html)) <= set(anchors)


def test_the_summary_quotes_each_conclusion(notebooks, tmp_path):
    summary = page(notebooks, tmp_path).split('id="summary"')[1].split("<h1")[0]
    assert all(f'href="#chapter-{name[:2]}"' in summary for name in list(notebooks)[1:])
    assert "contain <strong>4 of 78</strong> mixtures" in summary
    assert re.findall('href="#chapter-(..)"', summary)[0] == "13"
    assert "</strong></a></p>" not in summary  # a title with nothing under it


def test_our_own_headlines_never_count_as_agreement(notebooks):
    claims = claims_table(notebooks)
    own = claims[claims.source == "biascal"]
    assert len(own) >= 20 and set(own.outcome) == {"our headline"}
    assert tally(claims).sum(axis=None) == len(claims) - len(own)


def test_a_claim_leads_to_its_cell_and_on_to_the_formula(notebooks, tmp_path):
    html = page(notebooks, tmp_path)
    for claim in claims_table(notebooks).itertuples():
        cell = html.split(f'id="{claim.link.partition("#")[2]}"')[1].split("</details>")[0]
        assert f'id="claim-{claim.id}"' in cell
        assert claim.formula, f"{claim.id} names no formula"
        for name in claim.formula.split():
            assert name.startswith("biascal.")
            target = "formula-" + name.removeprefix("biascal.").replace(".", "-")
            assert f'href="#{target}"' in cell
            source = html.split(f'id="{target}"')[1].split("</pre>")[0]
            assert re.search(rf"(def|class) {name.split('.')[-1]}\b", re.sub("<[^>]+>", "", source))


def test_the_recorded_spreads_are_those_that_the_splits_give(notebooks):
    """The ranges that chapter 4's claims use are the ones it shows; they are not picked to pass."""
    cells = notebooks["04_grouped_validation"].cells
    shown = [out.data.get("text/markdown", "") for cell in cells for out in cell.get("outputs", [])]
    table = next(text for text in shown if "| Lowest | Highest |" in text)
    rows = [row.strip("| ").split(" | ") for row in table.splitlines()[2:]]
    ranges = {
        f"{row[0]}. {row[1]}": [float(end.replace(",", "")) for end in row[3:]] for row in rows
    }
    claims = [entry.claim for entry in entries(notebooks) if entry.claim.kind == "fold"]
    assert len(claims) == 20
    for claim in claims:
        assert claim.spread == pytest.approx(ranges[claim.claim], rel=0.004), claim.id


def test_the_pdf_is_the_same_each_time(notebooks, tmp_path):
    pytest.importorskip("typst")
    for name in "ab":
        write_pdf(Book(notebooks, [], 1, quick=True), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert (tmp_path / "a").read_bytes().startswith(b"%PDF")


def test_names_stay_text(tmp_path):
    body = page(saying(sentence("{name}", name="<i>$x$ *y* [z](w)")), tmp_path).split("<main>")[1]
    assert "&lt;i&gt;$x$ *y* [z](w)" in re.sub("</?span>", "", body)


def test_a_formula_may_break_before_a_sign(tmp_path):
    html = page({"01_a": new_notebook(cells=[new_markdown_cell("$$a\n+ b$$")])}, tmp_path)
    assert '<math display="block"' in html and "$$" not in html


def test_broken_mathematics_is_an_error(tmp_path):
    with pytest.raises(FitError, match="could not be typeset"):
        page(saying(r"$\nonsense$"), tmp_path)


@pytest.mark.parametrize(
    ("published", "computed", "tolerance", "agrees", "shown"),
    [
        ("0.080", 0.0804, None, True, "0.080"),
        ("0.080", 0.0806, None, False, "0.081"),
        ("100", 99.99, 0.08, True, "99.99"),
        ("74", 70.0, 3, False, "70"),
        ("74", None, 3, False, "none"),
    ],
)
def test_agreement(published, computed, tolerance, agrees, shown):
    claim = Claim("id", "paper", "figure", "exact", published, computed, tolerance, "why")
    assert (claim.agrees, claim.shown) == (agrees, shown)


@pytest.mark.parametrize(
    ("published", "outcome"),
    [
        ("33", "within the spread over splits"),
        ("42", "within the spread over splits"),  # equal digits on other folds are only luck
        ("32", "different"),
        ("43", "different"),  # as near as 41, but no split gives it
    ],
)
def test_a_figure_that_depends_on_the_folds_is_set_beside_their_spread(published, outcome):
    claim = Claim("id", "paper", "figure", "fold", published, 42.0, None, "why", spread=(33, 42))
    assert claim.outcome == outcome
