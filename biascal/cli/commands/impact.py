"""`biascal impact`: which conclusions survive the bias."""

import argparse
from typing import Any

from biascal.cli.common import announce
from biascal.cli.plate import add_plate, plate_arguments
from biascal.errors import InputError
from biascal.plate.options import PlateOptions


def add_parser(choices: Any) -> None:
    """Declare the command."""
    summary = "compare groups raw and calibrated, and say which conclusions survive"
    parser = choices.add_parser("impact", help=summary, description=summary)
    parser.add_argument("--group", metavar="COLUMN", help="each level is set against the first")
    parser.add_argument("--ratio-to", metavar="TAXON", help="(the geometric mean of all taxa)")
    add_plate(parser, PlateOptions)


def run(args: argparse.Namespace) -> None:
    """Analyse, write the tables and the page, and print the findings."""
    from biascal.io.results import results_folder, write_csv
    from biascal.plate.impact.workflow import impact

    options = plate_arguments(args, PlateOptions)
    if not args.group and not args.example:
        raise InputError("impact needs --samples FILE and --group COLUMN, or --example.")
    with results_folder(args.output, "impact", options, options.values()) as folder:
        result = impact(group=args.group or "Group", ratio_to=args.ratio_to, **options)
        write_csv(result.conclusions, folder / "conclusions.csv")
        write_csv(result.fold_changes, folder / "group_fold_changes.csv")
        write_csv(result.diversity, folder / "diversity.csv")
        if not args.no_report:
            from biascal.report.impact import impact_page

            (folder / "impact.html").write_text(impact_page(result), encoding="utf-8")
    announce(result.notices, result.summary(), args.output)
