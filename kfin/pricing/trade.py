"""One position of a book."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from kfin.pricing.calls import Pricer


@dataclass(frozen=True)
class Trade:
    """One position. Its pricer gets the columns named in `factors`, in that order, or all."""

    pricer: Pricer
    factors: Sequence[Hashable] | None = None
    desk: str | None = None
