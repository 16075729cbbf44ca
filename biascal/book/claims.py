"""A published figure beside the computed one, and a chapter's table of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, get_args

from biascal.report.markdown import as_text

Kind = Literal["exact", "fold", "monte-carlo", "not-reproducible"]
OWN = "biascal"  # the source of the project's own headlines
HEADLINE = "our headline"  # which agrees with nothing but our own manual
MATCHES, SAME_DESIGN, DIFFERS = "same digits", "same design", "different"
WITHIN = {"fold": "within the spread over splits", "monte-carlo": "within simulation error"}


@dataclass(frozen=True)
class Claim:
    """One figure of a paper, or a headline of ours. `published` is text, to keep its digits.

    The computed figure must round to the published one, or lie within `tolerance` of it. For a
    figure that depends on the folds, the published one must lie in the `spread` over splits.
    `design` marks a count of samples or taxa, which shows only that the data are the same.
    `formulas` are the package's functions behind it, as `module:name`.

    >>> Claim("width", "manuscript 5", "Mean width", "exact", "0.056", 0.0564).outcome
    'same digits'
    >>> Claim("width", "manuscript 5", "Mean width", "exact", "0.0560", 0.0564).outcome
    'different'
    """

    id: str
    source: str
    claim: str
    kind: Kind
    published: str
    computed: float | None
    tolerance: float | None = None
    reason: str = ""
    spread: Sequence[float] | None = None
    design: bool = False
    formulas: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise ValueError(f"claim {self.id}: kind must be one of {get_args(Kind)}")
        if self.kind in WITHIN and self.tolerance is None and self.spread is None:
            raise ValueError(f"claim {self.id}: a {self.kind} claim needs a tolerance or a spread")
        if (self.kind != "exact" or self.tolerance is not None) and not self.reason:
            raise ValueError(f"claim {self.id}: give the reason for its tolerance or its kind")

    @property
    def decimals(self) -> int:
        """Decimal places of the published figure."""
        return -int(Decimal(self.published).as_tuple().exponent)

    @property
    def allowed(self) -> float:
        """The largest difference that counts as agreement, on the published figure's side."""
        rounding = float(f"5e{-self.decimals - 1}")
        if self.spread is not None and self.computed is not None:
            end = self.spread[float(self.published) > self.computed]
            return abs(end - self.computed) + rounding
        return rounding if self.tolerance is None else self.tolerance

    @property
    def agrees(self) -> bool:
        if self.computed is None:
            return False
        slack = 1 + 1e-9  # a difference of exactly the tolerance is not exact in binary
        return abs(self.computed - float(self.published)) <= self.allowed * slack

    @property
    def outcome(self) -> str:
        """How strong the agreement is, in words. Equal digits on other folds are only luck."""
        if not self.agrees:
            return DIFFERS
        if self.source == OWN:
            return HEADLINE
        return SAME_DESIGN if self.design else WITHIN.get(self.kind, MATCHES)

    @property
    def shown(self) -> str:
        """The computed figure to the digits that the comparison needs, and no more."""
        if self.computed is None:
            return "none"
        decimals = max(self.decimals, -Decimal(str(self.tolerance or 1)).adjusted(), 0)
        if not self.agrees:  # further digits of a fit could differ between machines
            decimals = min(decimals, max(6 - Decimal(self.computed).adjusted(), 0))
        return f"{round(self.computed, decimals) + 0:.{decimals}f}"  # + 0 drops the sign of -0.0


def claims_markdown(claims: Sequence[Claim], link: Callable[[Claim], str] | None = None) -> str:
    """One table, with each distinct reason as a numbered note below it."""
    reasons = list(dict.fromkeys(claim.reason for claim in claims if claim.reason))
    rows = ["| Claim | Source | Published | Computed | Outcome |", "|:--|:--|--:|--:|:--|"]
    for claim in claims:
        name, computed = as_text(claim.claim), claim.shown
        if claim.spread is not None:
            computed += " ({:g} to {:g})".format(*claim.spread)
        elif claim.tolerance is not None:
            computed += f" ± {claim.tolerance:g}"
        outcome = claim.outcome if claim.agrees else f"**{claim.outcome}**"
        published = "" if claim.outcome == HEADLINE else claim.published
        note = f" (note {reasons.index(claim.reason) + 1})" if claim.reason else ""
        name = f"[{name}]({link(claim)})" if link else name
        rows.append(
            f"| {name} | {as_text(claim.source)} | {published} | {computed} | {outcome}{note} |"
        )
    notes = [f"{number}. {as_text(reason)}" for number, reason in enumerate(reasons, 1)]
    return "\n".join([*rows, "", *notes]).strip()
