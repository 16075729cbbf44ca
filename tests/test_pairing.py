"""Each notebook is a script and its executed twin. Mend one with `biascal.report.refresh`."""

from pathlib import Path

import jupytext
import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
PAIRS = sorted(
    {
        path.with_suffix("")
        for pattern in ("*.py", "*.ipynb", "templates/*.py", "templates/*.ipynb")
        for path in FOLDER.glob(pattern)
        if path.name != "conftest.py"
    }
)


def content(notebook):
    return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in notebook.cells]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_the_pair_agrees_and_was_run_from_top_to_bottom(pair):
    script, executed = (jupytext.read(pair.with_suffix(suffix)) for suffix in (".py", ".ipynb"))
    assert content(script) == content(executed)
    code = [cell for cell in executed.cells if cell.cell_type == "code"]
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in code) == 1
    # nbval passes a notebook that was never run.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert not [out for out in outputs if out.output_type == "error" or out.get("name") == "stderr"]
