"""Flags that `calibrate`, `validate` and `impact` share."""

import argparse
from typing import TYPE_CHECKING, Any, cast

from biascal.cli.common import add_common, add_level, id_list
from biascal.cli.reading import add_reading, reading_files
from biascal.defaults import METHODS, STANDARD_ERROR
from biascal.errors import InputError

if TYPE_CHECKING:
    from biascal.plate.reading import PlateOptions


def add_plate(parser: argparse.ArgumentParser) -> None:
    """Add COUNTS and one flag for each key of `PlateOptions`."""
    ids: dict[str, Any] = {"type": id_list, "action": "extend", "metavar": "ID,ID"}
    parser.add_argument("counts", nargs="?", metavar="COUNTS", help="in any supported format")
    parser.add_argument("--example", action="store_true", help="run on a bundled simulated plate")
    add = parser.add_argument_group("controls").add_argument
    add("--nominal", metavar="FILE", help="their compositions: proportions, percentages or parts")
    add("--standard", metavar="NAME", help="a built-in composition; see `biascal standards`")
    add("--controls", **ids, help="the samples that hold that composition")
    add(
        "--nominal-error",
        type=float,
        metavar="SD",
        help=f"log-scale error of the nominal values ({STANDARD_ERROR} with --standard, else 0)",
    )
    add("--spike-in", action="store_true", help="the controls also hold unknown other taxa")
    add("--blanks", **ids, help="negative controls")
    add("--calibration", metavar="FILE", help="apply a saved calibration.json instead of fitting")
    add = parser.add_argument_group("samples and method").add_argument
    add("--samples", metavar="FILE", help="sample sheet; its first column is the sample id")
    add("--batch", metavar="COLUMN", help="plate, run or protocol")
    add("--biomass", metavar="COLUMN", help="amount of input: concentration, or 1 / dilution")
    add("--method", choices=METHODS, help="(default)")
    add_level(parser)
    add_reading(parser)
    add_common(parser)


def plate_options(args: argparse.Namespace) -> "PlateOptions":
    """The flags as a workflow's options. With --example, its files are filled in first."""
    from biascal.io.example import example_plate
    from biascal.plate.reading import PlateOptions

    if args.example:
        if args.counts or args.samples or args.nominal:
            raise InputError("--example brings its own tables. Leave it out, or leave out yours.")
        vars(args).update({k: v for k, v in example_plate().items() if getattr(args, k) is None})
    if not args.counts:
        raise InputError(
            f"{args.command} needs a COUNTS file. To try it without one, give --example."
        )
    return cast(PlateOptions, {key: getattr(args, key) for key in PlateOptions.__annotations__})


def plate_files(args: argparse.Namespace) -> list[str]:
    """The input files that the flags name."""
    return [args.counts, args.nominal, args.samples, args.calibration, *reading_files(args)]
