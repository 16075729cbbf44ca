"""`biascal compare`: differential bias between protocols or labs."""

import argparse
from typing import Any

from biascal.cli.common import add_common, add_level, announce, recorded
from biascal.cli.reading import add_reading, reading_files, reading_options
from biascal.defaults import DRAWS, PERMUTATIONS
from biascal.errors import InputError

_PASSED_ON = (
    "model test unit numeric penalty harmonise nominal presence present_above pseudocount "
    "intervals level draws permutations seed jobs scheduler"
)


def add_parser(choices: Any) -> None:
    """Declare the command."""
    summary = "estimate and test the bias between protocols or labs on shared specimens"
    parser = choices.add_parser("compare", help=summary, description=summary)
    add = parser.add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("counts", nargs="?", metavar="COUNTS", help="the table, in any supported format")
    add("--samples", metavar="FILE", help="sample sheet; its first column is the sample id")
    add("--formula", help='the specimen first, as in "0 + Specimen + Protocol + (1 | Lab)"')
    add("--example", action="store_true", help="run on the bundled simulated study")

    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        choices=["logistic-normal", "least-squares", "multinomial", "poisson"],
        default="logistic-normal",
        help="(%(default)s)",
    )
    add("--numeric", **repeated, metavar="COLUMN", help="a slope, not categories; may repeat")
    add("--reference", **repeated, metavar="COLUMN=LEVEL", help="not the first level; may repeat")
    add("--penalty", metavar="X", help="ridge strength on the bias terms, or cv")
    add("--nominal", metavar="FILE", help="known compositions, as an offset")
    add("--presence", metavar="FILE", help="specimens by taxa: 1 if present, 0 if absent")
    add(
        "--present-above",
        type=float,
        default=0,
        metavar="N",
        help="a taxon is in a specimen if it has more reads there than this (%(default)s)",
    )
    add("--pseudocount", type=float, metavar="X", help="for least-squares (1)")
    add("--harmonise", **repeated, metavar="COLUMN", help="remove its bias; may repeat")

    group = parser.add_argument_group("inference")
    add = group.add_argument
    add("--test", **repeated, metavar="TERM", help="such as Lab or Lab:Protocol; may repeat")
    add("--unit", metavar="COLUMN", help="the independent unit, resampled whole (each row)")
    add("--intervals", choices=["posterior", "residual", "cluster"], help="(to suit the model)")
    add("--draws", type=int, default=DRAWS, metavar="N", help="of a bootstrap (%(default)s)")
    add("--permutations", type=int, default=PERMUTATIONS, metavar="N", help="(%(default)s)")
    add_level(parser)
    add_reading(parser)
    add_common(parser)


def run(args: argparse.Namespace) -> None:
    """Fit, write the tables and the report, and print a summary."""
    from biascal.io.results import results_folder
    from biascal.protocols.compare import compare
    from biascal.report.comparison import write_comparison

    if args.example:
        _use_example(args)
    if not args.counts or args.formula is None:
        raise InputError(
            'compare needs COUNTS --samples FILE --formula "0 + Specimen + Protocol", or --example.'
        )
    if wrong := [pair for pair in args.reference if "=" not in pair]:
        raise InputError(f"--reference {wrong[0]}: write a column and a level, as in Protocol=W.")
    inputs = [args.counts, args.samples, args.nominal, args.presence, *reading_files(args)]
    with results_folder(args.output, "compare", recorded(args), inputs) as folder:
        result = compare(
            args.counts,
            args.samples,
            args.formula,
            reference=dict(pair.split("=", 1) for pair in args.reference),
            **{key: getattr(args, key) for key in _PASSED_ON.split()},
            **reading_options(args),
        )
        write_comparison(result, folder, report=not args.no_report)
    announce(result.notices, [result.summary()], args.output)


def _use_example(args: argparse.Namespace) -> None:
    from biascal.protocols.reading import example_comparison

    if args.counts or args.samples:
        raise InputError("--example brings its own tables. Leave it out, or COUNTS and --samples.")
    vars(args).update(example_comparison(args.formula, args.test, args.harmonise))
