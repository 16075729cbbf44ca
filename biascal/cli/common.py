"""Flags that every command takes, and how it reports back."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any

from biascal.defaults import LEVEL, SEED


def add_common(parser: argparse.ArgumentParser) -> None:
    """Add -o, --seed, --no-report, --jobs and --scheduler."""
    group = parser.add_argument_group("running")
    group.add_argument(
        "-o", "--output", default="results", metavar="DIR", help="folder for results (%(default)s)"
    )
    group.add_argument("--seed", type=_seed, default=SEED, metavar="N", help="(%(default)s)")
    group.add_argument("--no-report", action="store_true", help="write tables only")
    group.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="processes; results do not depend on it"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="send tasks to a Dask cluster")


def add_level(parser: argparse.ArgumentParser) -> None:
    """Add --level."""
    parser.add_argument("--level", type=float, default=LEVEL, help="confidence level (%(default)s)")


def id_list(text: str) -> list[str]:
    """Split `a, b` into ids."""
    return [name.strip() for name in text.split(",") if name.strip()]


def recorded(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments as `run.json` keeps them."""
    return {name: value for name, value in vars(args).items() if name != "command"}


def announce(notices: Iterable[str], lines: Iterable[str], where: str) -> None:
    """Notices go to standard error, and findings to standard output."""
    for notice in notices:
        print(f"note: {notice}", file=sys.stderr)
    print(*lines, f"Results are in {where}.", sep="\n")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number, zero or more; got {text!r}")
    return int(text)
