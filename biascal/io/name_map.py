"""The user's own matches of members to features."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from biascal.errors import InputError, listing
from biascal.io.formats.detect import open_source
from biascal.io.grid import Grid
from biascal.io.labels import as_names, loose
from biascal.io.lineage import parse
from biascal.io.source import Source


@dataclass(frozen=True)
class NameMap:
    """Rows of a member, the column that it became in an earlier run, and one of its features."""

    name: str = ""
    rows: Sequence[tuple[str, str, str]] = ()

    def features_of(self, member: str) -> list[str]:
        """What the map gives to a member. An empty name says that the table lacks it."""
        own = [feature for name, _, feature in self.rows if loose(name) == loose(member)]
        return own or [
            feature
            for name, taxon, feature in self.rows
            if loose(member) == loose(taxon) or loose(name) == loose(parse(member).label())
        ]


def read_name_map(source: Source | None) -> NameMap:
    """A table with columns member and feature, or a dict from member to one or more features."""
    if source is None:
        return NameMap()
    if isinstance(source, dict | pd.Series):
        pairs = ((str(member), as_names(features) or [""]) for member, features in source.items())
        return NameMap("name_map", [(member, "", id) for member, ids in pairs for id in ids])
    grid = open_source(source, "map")
    header = grid.header if isinstance(grid, Grid) else []
    if isinstance(grid, Grid) and len(header) == 2 and not grid.find("members?|features?(id)?"):
        grid = grid.under_header(["member", "feature"])
    if not isinstance(grid, Grid) or not (grid.find("members?") and grid.find("features?(id)?")):
        raise InputError(
            f"{grid.name}: has the columns {listing(header)}. Give --name-map a table with the "
            "columns member and feature, and one row for each match."
        )
    member, feature = grid.find("members?")[0], grid.find("features?(id)?")[0]
    columns = grid.ids(member), grid.column([*grid.find("taxon"), member][0]), grid.column(feature)
    return NameMap(grid.name, list(zip(*columns, strict=True)))
