"""The built-in commercial standards."""

import pandas as pd

from biascal.io.standards import all_standards, find_standard


def standards(name: str | None = None) -> pd.DataFrame:
    """The composition of every standard, or of one: standard, taxon, percent, basis, source.

    >>> standards("zymo-d6300-16s").set_index("taxon")["percent"].to_dict()["Escherichia coli"]
    10.1
    """
    return all_standards() if name is None else find_standard(name)
