"""Executed chapters as one Markdown document, with their claims gathered at the end."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import dropwhile, groupby

import pandas as pd
from nbformat import NotebookNode

from biascal.errors import listing
from biascal.io.public import sources
from biascal.report.claims import Claim
from biascal.report.markdown import as_text

Notebooks = Mapping[str, NotebookNode]
TITLE = "Sequencing bias: measured, corrected and checked"
_CONCLUSION = "## What this means"
_DISPLAY = re.compile(r"\$\$.+?\$\$", re.S)
_COLUMNS = "id source claim kind published computed tolerance agrees notebook link reason"
_PAPERS = """\
The *manuscript* is "Microbiome bias calibration: failure diagnosis and a \
contamination-plus-variation model" (version 2, 17 October 2026, BIOCAT-68). The *slides* are \
Michael McLaren's "Bias inference in natural samples" (4 October 2019). The model of bias in both \
is that of McLaren, Willis and Callahan (2019), eLife 8:e46923."""
_KINDS = """\
An `exact` figure must match to the digits printed. A `fold` or `monte-carlo` figure depends on a \
split or on random draws, and has a tolerance. A `not-reproducible` figure rests on something that \
cannot be repeated. Each claim links to the cell that computed it, which gives the reason for its \
tolerance."""


@dataclass(frozen=True)
class Book:
    """A study's executed notebooks by name, the public files that it used, and how it ran."""

    notebooks: Notebooks
    public: Sequence[str]
    seed: int
    quick: bool = False
    example: bool = False

    def markdown(self, code: bool) -> str:
        """The whole text, with the `code` folded away or left out."""
        chapters = [_chapter(name, notebook, code) for name, notebook in self.notebooks.items()]
        return "\n\n".join([*self._summary(), *chapters, *self._claims(), *self._sources()])

    def _summary(self) -> Iterator[str]:
        yield "# Summary"
        yield (
            "Sequencing detects some taxa better than others. This study asks how far that bias "
            "can be measured and corrected, and whether the resulting intervals contain the truth. "
            f"Every result comes from a cell of the notebooks below, run with seed {self.seed}."
        )
        if self.example:
            yield _block("warn", "**The data here are simulated.** They describe no laboratory.")
        if self.quick:
            yield _block("warn", "**This is a quick run**, with fewer or smaller simulations.")
        yield from (_finding(*chapter) for chapter in self.notebooks.items())
        claims = [(claim, cell) for _, cell, claim in _found(self.notebooks)]
        differing = [(claim, cell) for claim, cell in claims if not claim.agrees]
        if claims:
            yield (
                f"Of [{len(claims)} published figures](#claims), **{len(claims) - len(differing)} "
                "agree** with what we compute." + " These differ:" * bool(differing)
            )
        for _, group in groupby(differing, lambda pair: pair[0].reason or pair[0].id):
            (first, cell), *others = group
            more = f", with {len(others)} more for the same reason" * bool(others)
            yield (
                f"- [{as_text(first.claim)}](#{cell}): published {first.published}, "
                f"computed {first.shown}{more}. {as_text(first.reason)}"
            )

    def _claims(self) -> Iterator[str]:
        if found := _found(self.notebooks):
            yield f"# Claims\n\n{_KINDS}"
        for name, group in groupby(found, lambda entry: entry[0]):
            rows = ["| claim | published | computed | agrees | kind | source |"]
            rows.append("| :-- | --: | --: | :-- | :-- | :-- |")
            for _, cell, claim in group:
                margin = "" if claim.tolerance is None else f"&nbsp;±&nbsp;{claim.tolerance:g}"
                rows.append(
                    f"| [{as_text(claim.claim)}](#{cell}) | {claim.published}{margin} "
                    f"| {claim.shown} | {'yes' if claim.agrees else '**no**'} | {claim.kind} "
                    f"| {as_text(claim.source)} |"
                )
            yield f"### Chapter {int(name[:2])}\n\n" + _block("claims", "\n".join(rows))

    def _sources(self) -> Iterator[str]:
        yield f"# Sources\n\n{_PAPERS}"
        if credits := dict.fromkeys(sources()[name]["credit"] for name in self.public):
            yield "The public data, each file pinned by its hash, are the work of:"
            yield "\n".join(f"- {as_text(credit)}" for credit in credits)


def claims_table(notebooks: Notebooks) -> pd.DataFrame:
    """Every claim that the notebooks made, with a link to its cell in the report."""
    rows = [
        asdict(claim)
        | {"tolerance": claim.allowed, "agrees": claim.agrees}
        | {"notebook": f"{name}.ipynb", "link": f"report.html#{cell}"}
        for name, cell, claim in _found(notebooks)
    ]
    if twice := [name for name, n in Counter(row["id"] for row in rows).items() if n > 1]:
        raise ValueError(f"claims share an id: {listing(twice)}")
    return pd.DataFrame(rows, columns=_COLUMNS.split())


def _found(notebooks: Notebooks) -> list[tuple[str, str, Claim]]:
    return [
        (name, _anchor(name, cell), Claim(**_notes(output)["claim"]))
        for name, notebook in notebooks.items()
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if "claim" in _notes(output)
    ]


def _anchor(name: str, cell: NotebookNode) -> str:
    return f"chapter-{name[:2]}-cell-{cell.execution_count}"


def _notes(output: NotebookNode) -> dict:
    return output.get("metadata", {}).get("biascal", {})


def _finding(name: str, notebook: NotebookNode) -> str:
    """A paragraph: the chapter's title, and the first thing that it says in conclusion."""
    title = re.match("# (.+)", notebook.cells[0].source)
    link = f"[Chapter {int(name[:2])}: {title[1] if title else name}](#chapter-{name[:2]})"
    for cell in dropwhile(lambda cell: _CONCLUSION not in cell.source, notebook.cells):
        for output in cell.get("outputs", []):
            if "text/markdown" in output.get("data", {}) and not _notes(output):
                return f"{link}\\\n{output.data['text/markdown']}"
    return link


def _chapter(name: str, notebook: NotebookNode, code: bool) -> str:
    """Cells that show nothing share a fold with the next one."""
    parts, silent = [], []
    for cell, following in zip(notebook.cells, [*notebook.cells[1:], None], strict=True):
        if cell.cell_type == "markdown":
            # A line of a formula that starts with + or - would otherwise open a list.
            parts.append(_DISPLAY.sub(lambda math: math[0].replace("\n", " "), cell.source))
            continue
        silent.append(cell.source)
        if cell.outputs or following is None or following.cell_type != "code":
            source = _fenced("\n\n".join(silent), "python")
            fold = f"<details><summary>Code</summary>\n\n{source}\n\n</details>" * code
            body = "\n\n".join([fold, *map(_output, cell.outputs)])
            parts.append(f"::::: {{#{_anchor(name, cell)} .cell}}\n{body}\n:::::")
            silent = []
    heading = f"# {int(name[:2])}\\. \\1 {{#chapter-{name[:2]}}}"
    return re.sub(r"^# (.+)", heading, "\n\n".join(parts))


def _output(output: NotebookNode) -> str:
    data, notes = output.get("data", {}), _notes(output)
    if "image/png" in data:
        return f"![](data:image/png;base64,{data['image/png'].strip()})"
    if "text/markdown" not in data:
        return _fenced(output.get("text") or data["text/plain"])
    role = notes.get("role")
    if "claim" in notes:
        role = "agrees" if Claim(**notes["claim"]).agrees else "differs"
    return _block(role, data["text/markdown"]) if role else data["text/markdown"]


def _block(role: str, text: str) -> str:
    return f"::: {role}\n{text}\n:::"


def _fenced(text: str, language: str = "") -> str:
    fence = "```" + max(re.findall("`+", text), key=len, default="")
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
