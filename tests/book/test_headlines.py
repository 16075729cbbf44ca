"""The manual quotes `report/claims.csv`, which quotes the cells, which nbval reruns.

If one of these fails, `python -m biascal.book.publish` brings them all back into step.
"""

from pathlib import Path

import nbformat
import pandas as pd
import pytest

from biascal.book.catalogue import chapter_scripts
from biascal.book.ledger import claims_table, published_headlines
from biascal.book.publish import QUOTED, manual, requoted

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def reported():
    return pd.read_csv(ROOT / "report/claims.csv", dtype={"published": str}).set_index("id")


def test_the_report_holds_what_the_cells_computed(reported):
    notebooks = {
        path.stem: nbformat.read(path.with_suffix(".ipynb"), 4) for path in chapter_scripts()
    }
    cells = claims_table(notebooks).set_index("id")
    pd.testing.assert_series_equal(reported.computed, cells.computed, rtol=1e-4)
    own = cells[cells.source == "biascal"]
    assert own.published.to_dict() == published_headlines() and own.agrees.all()


def test_the_manual_quotes_the_report(reported):
    own, quoted = reported.published[reported.source == "biascal"], set()
    for page in manual(ROOT):
        text = page.read_text("utf-8")
        found = list(QUOTED.finditer(text))
        assert len(found) == text.count("report.html#claim-"), f"{page.name}: a link has no number"
        assert [(q["id"], q["figure"]) for q in found] == [(q["id"], own[q["id"]]) for q in found]
        quoted |= {quote["id"] for quote in found}
    assert len(quoted) >= 20


def test_only_the_quoted_number_is_rewritten():
    text = "0.2 [about 0.2 of 7](../report/report.html#claim-a), [-3%](report/report.html#claim-b)"
    new = requoted(text, {"a": "0.25", "b": "12"})
    assert new == text.replace("about 0.2", "about 0.25").replace("-3%", "12%")
