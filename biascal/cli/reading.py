"""Flags that say how the counts are to be read."""

import argparse
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from biascal.io.load import Reading


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add one flag for each key of `Reading`."""
    add = parser.add_argument_group("reading the counts").add_argument
    add("--taxonomy", metavar="FILE", help="lineages of the features")
    add("--rank", help="sum features to this rank, from domain to species")
    add("--exclude", action="append", metavar="TAXON", help="drop a taxon; may repeat")
    add("--name-map", metavar="FILE", help="your own matches: columns member and feature")
    add(
        "--orientation",
        choices=["samples-in-rows", "samples-in-columns"],
        help="needed only when no other table shares ids with the counts",
    )
    add("--table", metavar="NAME", help="the worksheet or R object that holds the counts")
    add("--decimal", choices=["point", "comma"], help="needed only for numbers such as 1.234")


def reading_options(args: argparse.Namespace) -> "Reading":
    """The flags that were given, as keyword arguments of a workflow."""
    from biascal.io.load import Reading

    given = {key: getattr(args, key) for key in Reading.__annotations__}
    return cast(Reading, {key: value for key, value in given.items() if value is not None})


def reading_files(args: argparse.Namespace) -> list[str]:
    """The input files that these flags name."""
    return [path for path in (args.taxonomy, args.name_map) if path]
