"""What a notebook uses to show its findings and hand them to the report.

A chapter starts with a cell tagged `parameters`, and then opens itself::

    # %% tags=["parameters"]
    quick = False
    seed = 20261018
    jobs = 1
    scheduler = None
    output = None  # a folder for figures and tables; None writes nothing

    # %%
    chapter = Chapter("04", output, jobs, scheduler)

Its cells then call::

    chapter.figure(plot(result), "held-out", "What the figure shows.")  # figures/04-held-out.png
    chapter.table(scores, "scores", "What the table shows.")            # tables/04-scores.csv
    chapter.keep(predictions, "predictions")                            # saved, not shown
    chapter.say("**{n}** samples miss {taxon}.", n=4, taxon=name)       # names are escaped
    chapter.claim("m5-width", "manuscript 5", "Mean width", "0.056", width)
    chapter.claim("m5-dm", "manuscript 5", "Contained", "74", n, "fold", 3, "Other folds.")
    chapter.claim("s-lr", "slides", "LR", "36835.61", lr, "not-reproducible", reason="Why.")

The first Markdown cell holds the one `#` heading; sections are `##`. Markdown is CommonMark with
pipe tables and `$` mathematics. The report links each claim to the cell that made it, and its
summary quotes the first thing that a chapter says under the heading "What this means".
"""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from math import isnan
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import display
from matplotlib import rc_context
from matplotlib.figure import Figure

from biascal.io.results import write_csv, write_json
from biascal.parallel import workers
from biascal.plots.style import png, styled
from biascal.report.claims import Claim, Kind
from biascal.report.markdown import as_text, pipe_table, sentence

_DPI = 150
_workers = ExitStack()  # open for as long as the kernel lives


class Chapter:
    """One notebook's findings. Opening it sends `parallel.run_tasks` to `jobs` or `scheduler`.

    Files are named `prefix-name` and go under `output`; with no `output`, none is written.
    """

    def __init__(
        self,
        prefix: str,
        output: str | Path | None = None,
        jobs: int = 1,
        scheduler: str | None = None,
    ) -> None:
        self._prefix = prefix
        self._output = Path(str(output)) if output else None
        _workers.close()  # a reader may run the opening cell twice
        _workers.enter_context(workers(jobs, scheduler))

    def say(self, template: str, **values: Any) -> None:
        """Show Markdown. `values` fill its `{fields}`, and text among them is escaped."""
        _show({"text/markdown": sentence(template, **values)})

    def figure(self, figure: Figure, name: str, caption: str) -> None:
        """Show a figure with its caption (Markdown), and save it as PNG and as vector PDF."""
        image = png(figure, _DPI)
        if self._output:
            self._path("figures", name, "png").write_bytes(image)
            _save_pdf(figure, self._path("figures", name, "pdf"))
        size = {"image/png": {"width": round(100 * figure.get_figwidth())}}
        _show({"image/png": b64encode(image).decode()}, **size)
        _show({"text/markdown": caption}, biascal={"role": "figure-caption"})

    def table(
        self,
        table: pd.DataFrame,
        name: str | None = None,
        caption: str = "",
        rows: int = 25,
        digits: int = 3,
    ) -> None:
        """Show the first `rows` rows, and save all if it has a `name`. A named index is kept."""
        if name:
            self.keep(table, name)
        if len(table) > rows:
            caption += f" The first {rows} of {len(table):,} rows."
        if caption:
            _show({"text/markdown": caption.strip()}, biascal={"role": "table-caption"})
        _show({"text/markdown": pipe_table(_with_index(table).head(rows), digits)})

    def keep(self, content: pd.DataFrame | Mapping[str, Any], name: str) -> None:
        """Save a table as CSV, or a mapping as JSON, without showing it."""
        if not self._output:
            return
        if isinstance(content, pd.DataFrame):
            write_csv(_with_index(content), self._path("tables", name, "csv"))
        else:
            write_json(content, self._path("tables", name, "json"))

    def claim(
        self,
        id: str,
        source: str,
        claim: str,
        published: str | int,
        computed: float | None,
        kind: Kind = "exact",
        tolerance: float | None = None,
        reason: str = "",
    ) -> None:
        """Set a computed figure beside a published one; all text here is plain text.

        Give `published` as printed ("0.080"): without a `tolerance`, `computed` must round to
        it. A tolerance, and any kind but "exact", needs a `reason`. `computed` may be None.
        """
        number = None if computed is None or isnan(computed) else float(computed)
        allowed = None if tolerance is None else float(tolerance)
        record = Claim(id, source, claim, kind, str(published), number, allowed, reason)
        margin = "" if tolerance is None else f" ± {tolerance:g}"
        verdict = "Agrees" if record.agrees else "Differs"
        line = (
            f"**{verdict}.** {as_text(claim)}: published {published}{margin}, "
            f"computed {record.shown}. {as_text(reason)}"
        )
        _show({"text/markdown": line.strip()}, biascal={"claim": asdict(record)})

    def _path(self, folder: str, name: str, suffix: str) -> Path:
        assert self._output
        (self._output / folder).mkdir(parents=True, exist_ok=True)
        return self._output / folder / f"{self._prefix}-{name}.{suffix}"


def _show(data: dict[str, str], **metadata: Any) -> None:
    display(data, metadata=metadata, raw=True)


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index() if any(table.index.names) else table


@styled
def _save_pdf(figure: Figure, path: Path) -> Figure:
    with rc_context({"pdf.fonttype": 42}):  # journals refuse the default Type 3 fonts
        figure.savefig(path, dpi=300, metadata={"CreationDate": None})
    return figure
