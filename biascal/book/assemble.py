"""Executed chapters as one Markdown document: opening, summary, chapters, formulas and sources."""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pkgutil import resolve_name

from nbformat import NotebookNode

from biascal.book.claims import OWN, claims_markdown
from biascal.book.figures import WIDTH
from biascal.book.ledger import Entry, Notebooks, anchor, claims_table, entries, notes, tally
from biascal.book.references import caption_anchor, linked, numbered
from biascal.defaults import SEED
from biascal.io.public import sources
from biascal.report.markdown import as_text, pipe_table

TITLE = "Sequencing bias: measured, corrected and checked"
_OPENING, _LEADING, _CONCLUSION = "00", "13", "## What this means"
_PAPERS = """\
The *manuscript* is "Microbiome bias calibration: failure diagnosis and a \
contamination-plus-variation model" (version 2, 17 October 2026, BIOCAT-68). The *slides* are \
Michael McLaren's "Bias inference in natural samples" (4 October 2019). The model of bias in both \
is that of McLaren, Willis and Callahan (2019), eLife 8:e46923."""
_OUTCOMES = """\
Each chapter ends with a table that sets published numbers beside the ones computed here, and \
links each to the code that computed it. *Same digits* is the strongest outcome: our number rounds \
to the published one. *Within the spread over splits* is much weaker. The manuscript does not say \
how it divided its samples for testing, so we can only show that its number lies in the range that \
valid divisions give. *Within simulation error* applies to numbers that rest on random draws. \
*Same design* is a count of samples or taxa, and shows only that the data are the same. The \
tables also hold our own headlines, so that biascal's manual can link to their cells. Nobody else \
published those, so they are not counted here."""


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
        found = entries(self.notebooks)
        parts = [_chapter(name, book, found, code) for name, book in self.notebooks.items()]
        opens = next(iter(self.notebooks)).startswith(_OPENING)
        parts.insert(opens, "\n\n".join(self._summary(found)))
        formulas = _formulas(found) if code else ()
        return linked("\n\n".join([*self._warnings(), *parts, *self._sources(), *formulas]))

    def _warnings(self) -> Iterator[str]:
        if self.example:
            yield _block("warn", "**The data here are simulated.** They describe no laboratory.")
        if self.quick:
            yield _block("warn", "**This is a quick run**, with fewer or smaller simulations.")
        if self.seed != SEED:
            yield _block("warn", f"**The seed is {self.seed}.** The manual's numbers use {SEED}.")

    def _summary(self, found: Sequence[Entry]) -> Iterator[str]:
        yield "# Summary of findings {#summary}"
        yield "Each paragraph is the conclusion of one chapter, as its code wrote it in this run."
        chapters = [pair for pair in self.notebooks.items() if not pair[0].startswith(_OPENING)]
        chapters.sort(key=lambda pair: not pair[0].startswith(_LEADING))  # the widest test first
        yield from (_finding(*chapter) for chapter in chapters)
        if not found:
            return
        yield f"## Do the published numbers reproduce? {{#claims}}\n\n{_OUTCOMES}"
        caption = "**Table S.1.** The number of claims with each outcome."
        counts = tally(claims_table(self.notebooks)).rename(columns=str.capitalize)
        if len(counts):
            yield _block("table-caption", caption) + "\n\n" + pipe_table(counts.reset_index())
        if differing := [entry for entry in found if not entry.claim.agrees]:
            yield "These are the claims that differ."
        for _, group in groupby(differing, lambda entry: entry.claim.reason or entry.claim.source):
            (_, cell, first), *others = group
            more = f", and {len(others)} more of the same kind" * bool(others)
            reason = (
                "The manual's number is of another run." if first.source == OWN else first.reason
            )
            yield (
                f"- [{as_text(first.claim)}](#{cell}): published {first.published}, "
                f"computed {first.shown}{more}. {as_text(reason)}"
            )

    def _sources(self) -> Iterator[str]:
        yield f"# Sources\n\n{_PAPERS} Random draws start from seed {self.seed}."
        if credits := dict.fromkeys(sources()[name]["credit"] for name in self.public):
            yield "The public data, each file pinned by its hash, are the work of:"
            yield "\n".join(f"- {as_text(credit)}" for credit in credits)


def _finding(name: str, notebook: NotebookNode) -> str:
    """A paragraph: the chapter's title, and the first thing that it says in conclusion."""
    title = re.match("# (.+)", notebook.cells[0].source)
    link = f"[**{int(name[:2])}. {title[1] if title else name}**](#chapter-{name[:2]})"
    for cell in dropwhile(lambda cell: _CONCLUSION not in cell.source, notebook.cells):
        for output in cell.get("outputs", []):
            if "text/markdown" in output.get("data", {}) and not notes(output):
                return f"{link}\\\n{output.data['text/markdown']}"
    return link


def _chapter(name: str, notebook: NotebookNode, found: Sequence[Entry], code: bool) -> str:
    """Cells that show nothing share a fold with the next one."""
    own = [entry for entry in found if entry.notebook == name]
    parts, silent = [], []
    for cell, following in zip(notebook.cells, [*notebook.cells[1:], None], strict=True):
        if cell.cell_type == "markdown":
            parts.append(numbered(cell.source))
            continue
        silent.append(cell.source)
        if cell.outputs or _is_shown(cell) or not _is_folded(following):
            here = [entry for entry in own if entry.cell == anchor(name, cell)]
            source = _fenced("\n\n".join(silent), "python")
            fold = source if _is_shown(cell) else _folded(source) * code
            shown = "\n\n".join(_output(output, own) for output in cell.outputs).lstrip()
            if shown.startswith("## "):  # inside the cell's block it would miss the contents
                heading, _, shown = shown.partition("\n")
                parts.append(heading)
            body = f"{_claim_links(here) * code}\n\n{fold}\n\n{shown}"
            parts.append(f"::::: {{#{anchor(name, cell)} .cell}}\n{body}\n:::::")
            silent = []
    number = "" if name.startswith(_OPENING) else f"{int(name[:2])}\\. "
    return re.sub(r"^# (.+)", f"# {number}\\1 {{#chapter-{name[:2]}}}", "\n\n".join(parts))


def _is_shown(cell: NotebookNode) -> bool:
    """Code that is part of the argument, such as a method's plain version, is always printed."""
    return "shown" in cell.metadata.get("tags", [])


def _is_folded(cell: NotebookNode | None) -> bool:
    return cell is not None and cell.cell_type == "code" and not _is_shown(cell)


def _folded(source: str) -> str:
    return f"<details><summary>Code</summary>\n\n{source}\n\n</details>"


def _claim_links(made: Sequence[Entry]) -> str:
    """The anchors of a cell's claims, and links to the formulas behind them."""
    marks = "".join(f"[]{{#claim-{entry.claim.id} .anchor}}" for entry in made)
    formulas = dict.fromkeys(name for entry in made for name in entry.claim.formulas)
    links = ", ".join(f"[`{name.split(':')[1]}`](#{_formula_anchor(name)})" for name in formulas)
    behind = _block("behind", f"The formulas behind the claims made here: {links}") * bool(links)
    return f"{marks}\n\n{behind}"


def _output(output: NotebookNode, own: Sequence[Entry]) -> str:
    data, role = output.get("data", {}), notes(output).get("role")
    if "image/png" in data:
        width = min(100, output.metadata.get("image/png", {}).get("width", 720) / WIDTH)
        return f"![](data:image/png;base64,{data['image/png'].strip()}){{width={width:.0f}%}}"
    if "text/markdown" not in data:
        return _fenced(output.get("text") or data["text/plain"])
    text = numbered(data["text/markdown"])
    if role == "claims":
        cells = {entry.claim.id: f"#{entry.cell}" for entry in own}
        text = claims_markdown([entry.claim for entry in own], lambda claim: cells[claim.id])
    return _block(role, text, caption_anchor(text)) if role else text


def _formulas(found: Sequence[Entry]) -> Iterator[str]:
    if names := sorted({name for entry in found for name in entry.claim.formulas}):
        yield "# The formulas in the package {#formulas}"
        yield "The source of each function that a claim names, as it was when this study ran."
    for name in names:
        source = _fenced(inspect.getsource(resolve_name(name)), "python")
        title = f"`{name.replace(':', '.')}`"
        yield f"::::: {{#{_formula_anchor(name)} .formula}}\n{title}\n\n{source}\n:::::"


def _formula_anchor(name: str) -> str:
    return "formula-" + re.sub("[.:]", "-", name.removeprefix("biascal."))


def _block(role: str, text: str, name: str = "") -> str:
    return f"::: {{{f'#{name} ' * bool(name)}.{role}}}\n{text}\n:::"


def _fenced(text: str, language: str = "") -> str:
    fence = "```" + max(re.findall("`+", text), key=len, default="")
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
