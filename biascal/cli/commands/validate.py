"""`biascal validate`: test a calibration on held-out controls."""

import argparse
from typing import Any

from biascal.cli.common import announce, recorded
from biascal.cli.plate import add_plate, plate_files, plate_options


def add_parser(choices: Any) -> None:
    """Declare the command."""
    summary = "test whether calibration helps, by holding out the controls in turn"
    add_plate(choices.add_parser("validate", help=summary, description=summary))


def run(args: argparse.Namespace) -> None:
    """Validate, write the tables and the page, and print the findings."""
    from biascal.io.results import results_folder, write_csv
    from biascal.plate.validate import validate

    options = plate_options(args)
    with results_folder(args.output, "validate", recorded(args), plate_files(args)) as folder:
        checked = validate(args.counts, **options)
        write_csv(checked.validation, folder / "validation.csv")
        write_csv(checked.held_out, folder / "held_out.csv")
        write_csv(checked.result.controls, folder / "controls.csv")
        if not args.no_report:
            from biascal.report.validation import validation_page

            (folder / "validation.html").write_text(validation_page(checked), encoding="utf-8")
    announce(checked.result.notices, checked.findings, args.output)
