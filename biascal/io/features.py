"""A table of samples by features, as every format's reader returns it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from biascal.errors import InputError
from biascal.experiment import Kind
from biascal.io.labels import abridged, check_unique
from biascal.io.source import MAX_CELLS
from biascal.simplex import Array


@dataclass(frozen=True)
class FeatureTable:
    """`values` is an array or a SciPy sparse array, with samples as rows.

    `lineages` and `sheet` are the taxonomy and sample metadata that the file itself carries.
    `relative` is true where the values are shares, not reads.
    """

    name: str
    format: str
    values: Any
    samples: list[str]
    features: list[str]
    lineages: list[str] | None = None
    sheet: pd.DataFrame | None = None
    relative: bool = False
    notices: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """What each feature is: its lineage, or else its id."""
        lineages = self.lineages or self.features
        return [lineage or id for lineage, id in zip(lineages, self.features, strict=True)]

    @property
    def totals(self) -> Array:
        """Each sample's sum."""
        return np.asarray(self.values.sum(axis=1)).ravel()

    @property
    def kind(self) -> Kind:
        """What the values are."""
        return "relative" if self.relative else "counts"

    def find(self, test: Callable[[Array], Array]) -> tuple[int, str]:
        """How many values pass a test that zero fails, and the first of them for a message."""
        if isinstance(self.values, np.ndarray):
            counts = np.array([np.count_nonzero(test(row)) for row in self.values])
        else:
            passed = self.values.tocsr(copy=True)
            passed.data = test(passed.data)
            counts = np.asarray(passed.sum(axis=1)).ravel()
        if not counts.any():
            return 0, ""
        row = int(np.flatnonzero(counts)[0])
        values = _dense(self.values[[row]])[0]
        column = int(test(values).argmax())
        return int(counts.sum()), (
            f"{self.name}, sample {self.samples[row]!r}, taxon "
            f"{abridged(self.features[column])!r}: the value {values[column]:.10g}"
        )

    def noting(self, *notices: str) -> "FeatureTable":
        """The table with further notices."""
        return replace(self, notices=(*self.notices, *notices))

    def checked(self) -> "FeatureTable":
        """The table, if its ids are unique and its values are finite and not negative."""
        if not self.samples or not self.features:
            raise InputError(f"{self.name}: has no samples or no taxa. Export the table again.")
        check_unique(self.samples, "sample id", self.name)
        check_unique(self.features, "taxon", self.name)
        count, place = self.find(lambda values: ~np.isfinite(values) | (values < 0))
        if count:
            cause = "negative" if self.find(lambda values: values < 0)[1] == place else "missing"
            raise InputError(f"{place} is {cause}. Give untransformed amounts, with 0 for none.")
        return self

    def keep(self, wanted: Sequence[bool]) -> "FeatureTable":
        """The features where `wanted` is true."""
        at = np.flatnonzero(wanted)
        if len(at) == len(self.features):
            return self
        return replace(
            self,
            values=self.values[:, at],
            features=[self.features[i] for i in at],
            lineages=self.lineages and [self.lineages[i] for i in at],
        )

    def sum_by(self, labels: Sequence[str], required: Iterable[str] = ()) -> "FeatureTable":
        """Sum the features that share a label. A `required` label that none has gets zeros."""
        position = {label: at for at, label in enumerate(dict.fromkeys([*labels, *required]))}
        values = self.values
        if list(position) != list(labels):
            from scipy.sparse import csr_array

            cells = (np.arange(len(labels)), [position[label] for label in labels])
            values = values @ csr_array((np.ones(len(labels)), cells), (len(labels), len(position)))
        return replace(self, values=values, features=list(position), lineages=None)

    def frame(self) -> pd.DataFrame:
        """The dense table."""
        if len(self.samples) * len(self.features) > MAX_CELLS:
            raise InputError(
                f"{self.name}: {len(self.samples):,} samples by {len(self.features):,} taxa is "
                f"past the limit of {MAX_CELLS:,} cells for an analysis. Sum the features with "
                "--taxonomy and --rank genus, or split the samples."
            )
        samples, taxa = pd.Index(self.samples, name="sample"), pd.Index(self.features, name="taxon")
        return pd.DataFrame(_dense(self.values), samples, taxa, dtype=float, copy=False)


def _dense(values: Any) -> Array:
    return values if isinstance(values, np.ndarray) else values.toarray()
