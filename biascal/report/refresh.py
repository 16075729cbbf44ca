"""`python -m biascal.report.refresh NOTEBOOK.py...` writes each notebook's executed pair."""

import sys
from pathlib import Path

import nbformat

from biascal.report.execute import Execution


def refresh(script: Path) -> Path:
    """Run a notebook with its default parameters, as nbval will, and save the `.ipynb`."""
    pair = script.with_suffix(".ipynb")
    nbformat.write(Execution(script, {}, script.absolute().parent).run(), pair)
    return pair


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(refresh(Path(name)))
