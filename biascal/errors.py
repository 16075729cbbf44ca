"""The two ways a run can fail, and help in wording them."""

from collections.abc import Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """Bad input or usage. The message names the place, the cause and the remedy."""


class FitError(RuntimeError):
    """A model could not be fitted to valid input."""


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Quote the first few names for a message.

    >>> listing("abc", limit=2)
    "'a', 'b' and 1 more"
    """
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def check_level(level: float) -> None:
    """Refuse a confidence level outside (0, 1)."""
    if not (isinstance(level, Real) and 0 < level < 1):  # also rejects NaN
        raise InputError(f"--level must lie between 0 and 1, such as 0.95; got {level}.")


def check_seed(seed: object) -> None:
    """Refuse a seed that would not fix the results."""
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"`seed` must be a whole number, zero or more; got {seed!r}.")


def check_sizes(**sizes: object) -> None:
    """Refuse a number of draws, folds or reads that is not a whole number above zero."""
    for name, size in sizes.items():
        if not (isinstance(size, int) and size > 0):
            raise InputError(f"`{name}` must be a whole number, 1 or more; got {size!r}.")
