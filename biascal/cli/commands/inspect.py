"""`biascal inspect`: say how a table is read."""

import argparse
import json
from typing import Any

from biascal.cli.common import add_counts, add_options, flags_given
from biascal.errors import listing
from biascal.options import Reading


def add_parser(choices: Any) -> None:
    """Declare the command."""
    summary = "say how a table of counts is read"
    parser = choices.add_parser("inspect", help=summary, description=summary)
    add_counts(parser, "+")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--samples", metavar="FILE", help="sample sheet to check against it")
    add_options(parser, Reading, "reading the counts")


def run(args: argparse.Namespace) -> None:
    """Print the description."""
    from biascal.io.inspect import inspect
    from biascal.io.labels import abridged

    found = inspect(args.counts, samples=args.samples, **flags_given(args, Reading))
    if args.json:
        keys = ("format", "samples", "taxa", "total", "kind", "notices")
        print(json.dumps({key: getattr(found, key) for key in keys}))
        return
    depth = found.sample_totals
    least, median, most = (f"{round(x, 4):,.12g}" for x in depth.quantile([0, 0.5, 1]))
    taxa = map(abridged, found.taxon_totals.index)
    lines = {
        "format": found.format,
        "kind": "counts (reads)" if found.kind == "counts" else "relative (shares, not reads)",
        "samples": f"{found.samples:,}: {listing(depth.index, 4)}",
        "taxa": f"{found.taxa:,}: {listing(taxa, 3)}",
        "total": f"{found.total:,}; in a sample, {least} to {most}, median {median}",
        "empty": listing(depth.index[depth == 0]),
        "taxonomy": "a lineage for each feature" if found.has_taxonomy else "",
        "metadata": listing(found.sheet.columns),
    }
    for label, text in [*lines.items(), *(("note", notice) for notice in found.notices)]:
        if text:
            print(f"{label:<10}{text}")
