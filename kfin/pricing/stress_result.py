"""What a reverse stress test returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kfin.results import ShownAsTable


@dataclass(frozen=True, repr=False)
class StressResult(ShownAsTable):
    """T scenarios of D columns, each with the evidence for it.

    Values are in the pricer's own units, and (T, P) for a pricer of P instruments. For an error in
    basis points, multiply by 10,000 and divide by your notional. If the given scenarios were a
    DataFrame, the fields are pandas objects.

    Attributes
    ----------
    targets : (T,)
    scenarios : (T, D)
        NaN where the target was not reached.
    value : (T,)
        The price of the scenario. Where the target was not reached, the nearest value found.
    error : (T,)
        ``value - targets``. If `estimated` and reached, the standard error of `value`.
    distance : (T,)
        The Mahalanobis distance from the mean of the given scenarios, in standard deviations.
    reached : (T,) bool
    frequency : (T,)
        The share of the given scenarios whose value is at most the target, in every instrument.
    moves : (T, D)
        The scenario less the origin, in each column's units.
    shares : (T, D)
        Each column's share of the change in total value on the straight line from the origin.
        They sum to 1; a hedge that gains has a negative share.
    estimated : bool
        True if there was no pricer to verify the scenarios with.
    n_calls : int
        The scenarios sent to the pricer, training included.
    """

    targets: Any
    scenarios: Any
    value: Any
    error: Any
    distance: Any
    reached: Any
    frequency: Any
    moves: Any
    shares: Any
    estimated: bool
    n_calls: int

    def summary(self) -> pd.DataFrame:
        """One row per answer: the evidence, then each column's move and share."""
        prefix = "estimated " if self.estimated else ""
        parts = {
            "target": self.targets,
            "reached": self.reached,
            f"{prefix}value": self.value,
            f"{prefix}error": self.error,
            "distance": self.distance,
            "frequency": self.frequency,
            "move": self.moves,
            "share": self.shares,
        }
        tables = [
            pd.DataFrame(part).add_prefix(f"{name} ")
            if np.ndim(part) == 2
            else pd.Series(part, name=name)
            for name, part in parts.items()
        ]
        return pd.concat(tables, axis=1)
