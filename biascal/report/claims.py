"""A published figure beside the computed one."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, get_args

Kind = Literal["exact", "fold", "monte-carlo", "not-reproducible"]


@dataclass(frozen=True)
class Claim:
    """One figure of a paper. `published` is text, so that its printed digits are known.

    Without a `tolerance` the computed figure must round to the published one.

    >>> Claim("width", "manuscript 5", "Mean width", "exact", "0.056", 0.0564).agrees
    True
    >>> Claim("width", "manuscript 5", "Mean width", "exact", "0.0560", 0.0564).agrees
    False
    """

    id: str
    source: str
    claim: str
    kind: Kind
    published: str
    computed: float | None
    tolerance: float | None = None
    reason: str = ""

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise ValueError(f"claim {self.id}: kind must be one of {get_args(Kind)}")
        if self.kind in ("fold", "monte-carlo") and self.tolerance is None:
            raise ValueError(f"claim {self.id}: a {self.kind} claim needs a tolerance")
        if (self.kind != "exact" or self.tolerance is not None) and not self.reason:
            raise ValueError(f"claim {self.id}: give the reason for its tolerance or its kind")

    @property
    def decimals(self) -> int:
        """Decimal places of the published figure."""
        return -int(Decimal(self.published).as_tuple().exponent)

    @property
    def allowed(self) -> float:
        """The largest difference that counts as agreement."""
        return float(f"5e{-self.decimals - 1}") if self.tolerance is None else self.tolerance

    @property
    def agrees(self) -> bool:
        if self.computed is None:
            return False
        slack = 1 + 1e-9  # a difference of exactly the tolerance is not exact in binary
        return abs(self.computed - float(self.published)) <= self.allowed * slack

    @property
    def shown(self) -> str:
        """The computed figure to the digits that the comparison needs, and no more."""
        if self.computed is None:
            return "none"
        decimals = max(self.decimals, -Decimal(str(self.tolerance or 1)).adjusted(), 0)
        return f"{round(self.computed, decimals) + 0:.{decimals}f}"  # + 0 drops the sign of -0.0
