"""`biascal calibrate`: correct a plate from its controls."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from biascal.cli.common import announce, id_list, recorded
from biascal.cli.plate import add_plate, plate_files, plate_options
from biascal.defaults import AMOUNT_ERROR
from biascal.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from biascal.plate.calibrated import Calibrated


def add_parser(choices: Any) -> None:
    """Declare the command."""
    summary = "correct samples for the bias that their controls show, with intervals"
    parser = choices.add_parser("calibrate", help=summary, description=summary)
    add_plate(parser)
    add = parser.add_argument_group("further results").add_argument
    add("--ratio-to", metavar="TAXON", help="write each taxon's ratio to this one")
    add(
        "--fold-change",
        type=id_list,
        action="append",
        default=[],
        metavar="ID,ID",
        help="write the second sample over the first; may repeat",
    )
    add("--spike", metavar="TAXON", help="write amounts, from this taxon added to every sample")
    add("--spike-amount", metavar="X", help="how much was added: a number, or a sheet's column")
    add("--load", metavar="COLUMN", help="write amounts, from each sample's total load")
    add(
        "--amount-error",
        type=float,
        default=AMOUNT_ERROR,
        metavar="SD",
        help="log-scale error of the spike or load (%(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    """Calibrate, write the tables and the report, and print a summary."""
    from biascal.io.matching import match_summary
    from biascal.io.results import results_folder
    from biascal.plate.calibrate import calibrate
    from biascal.report.plate_files import write_plate

    options = plate_options(args)
    if (args.spike is None) != (args.spike_amount is None) or (args.spike and args.load):
        raise InputError("For amounts, give --spike TAXON with --spike-amount X, or --load COLUMN.")
    if any(len(pair) != 2 for pair in args.fold_change):
        raise InputError("--fold-change takes two sample ids, as in --fold-change before,after.")
    with results_folder(args.output, "calibrate", recorded(args), plate_files(args)) as folder:
        result = calibrate(args.counts, **options)
        write_plate(result, folder, not args.no_report, _extras(result, args))
    lines = [result.summary(), result.guarantee]
    if (result.matches["member"] != result.matches["feature"]).any():
        lines.insert(0, match_summary(result.matches).to_string(index=False))
    announce(result.notices, lines, args.output + ("" if args.no_report else "; open report.html"))


def _extras(result: "Calibrated", args: argparse.Namespace) -> dict[str, Iterator["pd.DataFrame"]]:
    from biascal.plate.contrasts import Amount, amount_parts, ratio_parts

    extras, amount = {}, None
    if args.spike or args.load:
        amount = Amount(args.load or args.spike_amount, args.spike, args.amount_error)
        extras["absolute"] = amount_parts(result.given, result.fitted, amount)
    if args.ratio_to:
        extras["ratios"] = ratio_parts(result.given, result.fitted, args.ratio_to)
    if args.fold_change:
        extras["fold_changes"] = (
            result.fold_changes(first, second, args.ratio_to, amount)
            for first, second in args.fold_change
        )
    return extras
