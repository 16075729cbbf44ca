"""Choosing among the worksheets of a workbook or the objects of an R workspace."""

import re
from collections.abc import Iterable
from typing import Literal

from biascal.errors import InputError, listing
from biascal.io.labels import bare, locate

Role = Literal["counts", "nominal", "samples", "taxonomy", "map"]
_USUAL_NAMES = {
    "counts": "count|otu|asv|seqtab|abundance|feature|observed",
    "nominal": "nominal|expected|actual|mock|composition",
    "samples": "sample|meta",
    "taxonomy": "tax",
    "map": "map|match",
}


def named_for(role: Role, titles: Iterable[str]) -> str | None:
    """The one title that is the role's name, or else suggests this role and no other."""
    suggests = {
        title: [other for other, usual in _USUAL_NAMES.items() if re.search(usual, bare(title))]
        for title in titles
    }
    found = [title for title in suggests if bare(title) == role]
    found = found or [title for title, roles in suggests.items() if roles == [role]]
    return found[0] if len(found) == 1 else None


def choose(titles: list[str], name: str, role: Role, wanted: str | None) -> str:
    """The table that was asked for, the only one, or the one named for its role."""
    if not titles:
        raise InputError(f"{name}: holds no table. Check that it is the right file.")
    if wanted:
        if found := locate([wanted], titles):
            return found[wanted]
        raise InputError(f"{name}: has no table {wanted!r}. Give --table one of {listing(titles)}.")
    if title := titles[0] if len(titles) == 1 else named_for(role, titles):
        return title
    remedy = "Choose with --table" if role == "counts" else f"Name the right one {role!r}"
    raise InputError(f"{name}: holds several tables: {listing(titles)}. {remedy}.")
