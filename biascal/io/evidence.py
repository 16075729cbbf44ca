"""What the controls' reads say about a match: a member may be there under another name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from biascal.io.features import FeatureTable
from biascal.simplex import Array

MOST_LEAKED = 0.05  # a feature's share of the controls, over its share of the other libraries
_LIKE_A_MOCK = 0.25  # the least share of a control that members must hold for it to be evidence


@dataclass(frozen=True)
class Evidence:
    """Each feature's mean share of the controls and of the other libraries.

    `expected` is each member's mean share of the controls if there were no bias.
    """

    in_controls: Array
    elsewhere: Array
    expected: Mapping[str, float]

    def share(self, features: Iterable[int]) -> float:
        """The part of the controls that these features hold."""
        return float(self.in_controls[list(features)].sum())

    def holds(self, feature: int, member: str) -> bool:
        """Whether the controls hold enough of a feature to matter to a member, not by a leak."""
        least = max(self.expected.get(member, 1) / 20, MOST_LEAKED * self.elsewhere[feature])
        return bool(self.in_controls[feature] > least)


def weigh_controls(
    table: FeatureTable, nominal: pd.DataFrame, matched: Iterable[int], spike_in: bool
) -> Evidence:
    """The evidence of the controls that resemble a mock, by the features `matched` so far."""
    totals, ids = table.totals, pd.Index(table.samples)
    weight = np.divide(1, totals, out=np.zeros(len(ids)), where=totals > 0)
    in_members = table.values[:, sorted(matched)].sum(axis=1) * weight
    is_other = ~ids.isin(nominal.index)
    is_mock = ~is_other & (in_members > (0 if spike_in else _LIKE_A_MOCK))
    means = (weight * rows / max(rows.sum(), 1) @ table.values for rows in (is_mock, is_other))
    in_controls, elsewhere = means
    expected = nominal.loc[ids[is_mock]].mul(in_members[is_mock], axis=0).mean().dropna()
    return Evidence(in_controls, elsewhere, expected.to_dict())
