"""`biascal notebooks`: copy the parametrised notebooks into a folder."""

import argparse
from typing import Any


def add_parser(choices: Any) -> None:
    about = "copy the templates and the study's chapters into a folder, keeping your edits"
    parser = choices.add_parser("notebooks", help=about, description=about)
    parser.add_argument("folder", metavar="DIR", help="created if missing")


def run(args: argparse.Namespace) -> None:
    from biascal.book.catalogue import copy_notebooks

    for name, copied in copy_notebooks(args.folder).items():
        print(f"copied  {name}" if copied else f"kept    {name} (already in {args.folder})")
