"""The default method as a `Calibration`: the background of unwanted reads, and the posterior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from biascal.errors import listing
from biascal.models.base import Bands, Prediction, listed_cells, new_columns
from biascal.models.contamination import Background, Evidence
from biascal.models.libraries import Libraries
from biascal.models.lognormal import priors
from biascal.models.lognormal.bands import share_bounds
from biascal.models.lognormal.counting import dispersion
from biascal.models.lognormal.errors import UNSEEN, Cells, RunError, run_error
from biascal.models.lognormal.posterior import Posterior
from biascal.models.lognormal.priors import PRIORS
from biascal.simplex import Array, closure


@dataclass(frozen=True)
class LognormalFit:
    """The fitted default method.

    Attributes
    ----------
    members
        The columns of the taxa in `posterior`.
    group
        Members with the same number are connected through the controls.
    invisible
        The columns of taxa that the controls should have shown, and all but lack.
    run_of_batch
        Each batch's row in `posterior`; -1, the last, if it has no control.
    keeps_unmeasured
        Estimates leave an unmeasured taxon its share; otherwise they give it efficiency one.
    evidence, mock_rows
        What the fit of the background found, and in which mocks. A saved fit has neither.
    """

    n_taxa: int
    members: Array
    group: Array
    invisible: Array
    run_of_batch: Array
    posterior: Posterior
    background: Background
    nominal_error: float
    keeps_unmeasured: bool = True
    evidence: Evidence | None = None
    mock_rows: Array = field(default_factory=lambda: np.zeros(0, int))

    @property
    def model(self) -> Self:
        return self

    @cached_property
    def in_panel(self) -> Array:
        """Which members are measured: the largest group that the controls connect."""
        return np.asarray(self.group == np.bincount(self.group, minlength=1).argmax())

    @cached_property
    def member_of(self) -> Array:
        """By column, and last for `UNSEEN`: the place among the members, or -1."""
        member = np.full(self.n_taxa + 1, -1)
        member[self.members] = np.arange(len(self.members))
        return member

    @property
    def panel(self) -> Array:
        return np.asarray(self.members[self.in_panel])

    def with_background(self, background: Background) -> Self:
        return replace(self, background=background)

    def has_controls(self, batch: Array) -> Array:
        return np.asarray(self.run_of_batch[batch] >= 0)

    def efficiency(self, batch: Array | int) -> Array:
        """With geometric mean one in each group of members, and one for any other taxon."""
        logs = self.posterior.log_efficiency[self.run_of_batch[batch]] @ self.centring
        efficiency = np.ones((*logs.shape[:-1], self.n_taxa))
        efficiency[..., self.members] = np.exp(logs)
        return efficiency

    @cached_property
    def centring(self) -> Array:
        """The matrix that takes each group's mean from the members' log efficiencies."""
        return np.eye(len(self.group)) - closure(self.group[:, None] == self.group)

    def efficiency_bounds(self, batch: int, level: float) -> Prediction:
        """Model-based, one taxon at a time."""
        posterior, run = self.posterior, self.run_of_batch[batch]
        covariance = posterior.covariance[run] + np.diag(posterior.variance[run])
        variance = (self.centring @ covariance * self.centring).sum(axis=1)[self.in_panel]
        # Student's law has less information than the weights of its normal stand-in suggest.
        variance *= (priors.TAIL_DF + 3) / (priors.TAIL_DF + 1)
        factor = np.exp(run_error(posterior, run).critical(1 - level) * np.sqrt(variance.clip(0)))
        efficiency = self.efficiency(batch)[self.panel]
        return Prediction(efficiency, efficiency / factor, efficiency * factor)

    def own_reads(self, samples: Libraries) -> Array:
        return self.background.own_reads(samples)

    def reagent_share(self, samples: Libraries) -> Array:
        return self.background.reagent_share(samples)

    def dispersion(self, samples: Libraries, own_reads: Array) -> Array:
        """By library: reads for each molecule, at the posterior mean of 1 / molecules."""
        median, log_sd = self.posterior.scales.molecules
        molecules = median * np.exp(-(log_sd**2) / 2)
        return dispersion(samples.sum_rows(own_reads), molecules, self.reagent_share(samples))

    def cells(self, samples: Libraries, miss: float) -> Cells:
        """The listed cells, then each library's `UNSEEN` cell, with limits on their own reads."""
        n, own = len(samples), self.own_reads(samples)
        places = samples.table(np.arange(1, len(own) + 1))
        row, column, place = listed_cells(places, np.r_[self.members, self.invisible])
        row, column = np.r_[row, np.arange(n)], np.r_[column, np.full(n, UNSEEN)]
        place = np.r_[place, np.zeros(n)].astype(int)
        member = self.member_of[column]

        def listed(by_cell: Array) -> Array:
            return np.asarray(np.r_[0, by_cell][place])

        chance = priors.UNWANTED_MISS * miss
        singly, at_once = (
            self.background.own_limits(samples, chance, each) for each in (False, True)
        )
        logs = np.c_[self.posterior.log_efficiency, np.zeros(len(self.posterior.variance))]
        relatives = np.c_[samples.relatives[:, self.members].toarray(), np.zeros(n)]
        total = np.maximum(samples.sum_rows(own), 1e-9)
        return Cells(
            row,
            column,
            member,
            stored=place,
            invisible=np.isin(column, self.invisible),
            efficiency=np.exp(logs)[self.run_of_batch[samples.batch][row], member],
            reads=listed(own),
            least=listed(np.minimum(singly.least, own)),
            least_at_once=listed(np.minimum(at_once.least, own)),
            most=np.where(place, listed(np.maximum(at_once.most, own)), samples.undetected[row]),
            psi=self.dispersion(samples, own)[row],
            relatives=relatives[row, member],
            least_total=np.minimum(singly.least_total / total, 1)[row],
            most_total=np.maximum(singly.most_total / total, 1)[row],
        )

    def by_run(self, samples: Libraries, cells: Cells) -> Iterator[tuple[Array, RunError]]:
        """For each run, which cells are its own, and their error."""
        runs = self.run_of_batch[samples.batch]
        for run in np.unique(runs):
            yield (runs == run)[cells.row], run_error(self.posterior, run)

    def amounts(self, samples: Libraries) -> Array:
        """By cell: the estimates, up to a factor for each library.

        Each group's reads are shared out among its members. An unmeasured taxon keeps the share
        that it had, because nothing says which way it should move.
        """
        own, member = self.own_reads(samples), self.member_of[samples.column]
        logs = np.pad(self.posterior.log_efficiency @ self.centring, ((0, 0), (0, 1)))
        amount = own / np.exp(logs)[self.run_of_batch[samples.batch][samples.row], member]
        if not self.keeps_unmeasured:
            return np.asarray(amount)
        group = np.r_[self.group + 1, 0]
        key = samples.row * (group.max() + 1) + group[member]
        scale = np.bincount(key, own) / np.maximum(np.bincount(key, amount), 1e-300)
        return np.asarray(amount * scale[key])

    def linked(self, reference: int | None) -> Array:
        """Which taxa the controls connect to the `reference` or, with none, to the panel."""
        group = np.r_[self.group, -1][self.member_of[:-1]]
        wanted = group[self.panel[:1] if reference is None else [reference]]
        return np.asarray((group >= 0) & np.isin(group, wanted))

    @np.errstate(invalid="ignore")
    def predict(self, samples: Libraries, level: float) -> Bands:
        """Shares, with model-based bounds."""
        n, panel, cells = len(samples), self.panel, self.cells(samples, 1 - level)
        estimate = np.r_[0, self.amounts(samples)][cells.stored]
        estimate = estimate / cells.total(estimate)
        measured = np.r_[self.in_panel, False][cells.member]
        whole, taxon, tight = np.zeros((3, 2, len(estimate)))
        for own, error in self.by_run(samples, cells):
            whole[:, own], taxon[:, own] = share_bounds(cells[own], error, 1 - level, self.n_taxa)
            if 0 < len(panel) < self.n_taxa:
                own &= measured
                tight[:, own] = share_bounds(cells[own], error, 1 - level, len(panel))[0]
        shape, order = (n, len(panel)), np.argsort(np.argsort(panel))
        within = closure(estimate[measured].reshape(shape))
        ends = (whole if len(panel) == self.n_taxa else tight)[:, measured].reshape(2, *shape)
        listed = slice(len(estimate) - n)
        return Bands(
            cells.row[listed],
            cells.column[listed],
            around(estimate, *whole)[listed],
            around(estimate, *taxon)[listed],
            whole[1, listed.stop :],
            taxon[1, listed.stop :],
            around(within, *ends)[:, order],
        )

    def for_taxa(self, index: Array) -> Self:
        return replace(
            self,
            n_taxa=len(index),
            members=new_columns(self.members, index),
            invisible=np.flatnonzero(np.isin(index, self.invisible)),
            background=self.background.for_taxa(index),
        )

    def notices(self, taxa: Sequence[str]) -> Iterator[str]:
        names, posterior = np.asarray(taxa, dtype=object), self.posterior
        if not posterior.converged:
            yield f"The fit had not settled after {posterior.iterations} steps. Check the controls."
        if len(posterior.mixtures) == 1:
            yield (
                "The controls have one composition, so the error of its label, and how much "
                "efficiencies differ in other mixtures, are assumed: a log-scale s.d. of about "
                f"{PRIORS.mixture.median:.2f}. Replicates cannot reduce that; other mocks can."
            )
        if len(self.members) and posterior.scales.noise.log_sd > 0.9 * PRIORS.noise.log_sd:
            yield "The controls say little of how libraries vary, so the noise is assumed."
        if len(apart := self.members[~self.in_panel]):
            yield (
                f"No control connects {listing(names[apart])} to the other members, so ratios "
                "across the gap are not measured, and these taxa count as unmeasured."
            )
        if len(self.invisible):
            yield (
                f"The controls have too few reads of {listing(names[self.invisible])} to measure "
                "them. The bounds allow that samples hold far more than their reads show."
            )

    def description(self) -> Iterator[str]:
        if not len(self.members):
            return
        scales = self.posterior.scales
        yield (
            "Efficiencies came from a heavy-tailed mixed model on the log scale, with effects of "
            f"the run, the mixture (s.d. {scales.mixture.median:.2f}) and the library (s.d. "
            f"{scales.noise.median:.2f}), a bottleneck of molecules and counting error."
        )
        further = f", and a further log-scale s.d. of {self.nominal_error:g}" * bool(
            self.nominal_error
        )
        yield f"Error in the nominal values was allowed for by the mixture's effect{further}."
        if len(self.panel) < self.n_taxa and self.keeps_unmeasured:
            yield "Taxa absent from the controls kept their share, with bounds for an unknown bias."


def around(estimate: Array, lower: Array, upper: Array) -> Prediction:
    """Bounds that hold the estimate; 0 to 1 where there is none."""
    unread = np.isnan(estimate)
    lower, upper = np.minimum(lower, estimate), np.maximum(upper, estimate)
    return Prediction(estimate, np.where(unread, 0, lower), np.where(unread, 1, upper))
