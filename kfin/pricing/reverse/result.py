"""What a reverse stress test returns."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from kfin.arrays import Array
from kfin.checks import check_choice, check_count
from kfin.results import ShownAsTable, draw

Values: TypeAlias = Array | pd.Series | pd.DataFrame

_SHOWN_ANSWERS, _SHOWN_PARTS = 3, 5


@dataclass(frozen=True, repr=False)
class StressResult(ShownAsTable):
    """T scenarios of D columns, each with the evidence for it and its story.

    Values are in the pricer's own units, and (T, P) for a pricer of P instruments. If the given
    scenarios were a DataFrame, the fields are pandas objects.

    Attributes
    ----------
    targets : (T,)
    scenarios : (T, D)
        The levels of the risk factors. NaN where the target was not reached.
    value : (T,)
        The price of the scenario. Where the target was not reached, the nearest value found.
    error : (T,)
        ``value - targets``: about 0, unless the value jumps past the target or the likeliest
        market is past it already. If `estimated` and reached, the standard error of `value`.
    distance : (T,)
        The Mahalanobis distance from the centre of the given scenarios, in standard deviations.
    reached : (T,) bool
    frequency : (T,)
        The share of the given scenarios whose value is at most the target, in every instrument.
    frequency_interval : (T, 2)
        Its 95% interval, which allows for the scenarios that were not priced.
    origin : (D,)
        The market that moves and PnL are measured from.
    origin_name : str
        "today" if it was given, or else "scenarios' mean".
    moves, percent_moves : (T, D)
        The scenario less the origin: in each column's units, and in percent for prices.
    pnl : (T,)
        The total value less the origin's.
    shares : (T, D)
        Each column's share of `pnl`. They sum to 1; a hedge that gains has a negative share.
    trades, desks : DataFrame or None
        For a book: `pnl` by trade and by desk, from the real pricers.
    estimated : bool
        True if there was no pricer to verify the scenarios with.
    n_calls : int
        The scenarios sent to the pricer, training included; for a book, further trade valuations.

    Examples
    --------
    >>> from kfin import reverse_stress
    >>> scenarios = np.random.default_rng(0).normal(100, 5, size=(200, 1))
    >>> result = reverse_stress(lambda x: 10 * x[:, 0], scenarios, losses=[80], origin=[100])
    >>> result.story().round(1).to_dict("records")
    [{'today': 100.0, 'level': 92.0, 'move': -8.0, 'move (%)': -8.0, 'PnL': -80.0,
      'share (%)': 100.0}]
    """

    targets: Values
    scenarios: Values
    value: Values
    error: Values
    distance: Values
    reached: Values
    frequency: Values
    frequency_interval: Values
    origin: Values
    origin_name: str
    moves: Values
    percent_moves: Values
    pnl: Values
    shares: Values
    trades: pd.DataFrame | None
    desks: pd.DataFrame | None
    estimated: bool
    n_calls: int

    def summary(self) -> pd.DataFrame:
        """One row of evidence for each answer."""
        prefix = "estimated " if self.estimated else ""
        parts = {
            "target": self.targets,
            "reached": self.reached,
            f"{prefix}value": self.value,
            f"{prefix}error": self.error,
            "PnL": self.pnl,
            "distance": self.distance,
            "frequency": self.frequency,
            "frequency low": pd.DataFrame(self.frequency_interval).iloc[:, 0],
            "frequency high": pd.DataFrame(self.frequency_interval).iloc[:, 1],
        }
        tables = [
            pd.DataFrame(part).add_prefix(f"{name} ")
            if np.ndim(part) == 2
            else pd.Series(part, name=name)
            for name, part in parts.items()
        ]
        return pd.concat(tables, axis=1)

    def parts(self, by: str = "factor") -> pd.DataFrame:
        """The PnL of each answer, in a column for each "factor", "trade" or "desk"."""
        factors = pd.DataFrame(self.shares).fillna(0).mul(np.asarray(self.pnl), axis=0)
        tables = {"factor": factors, "trade": self.trades, "desk": self.desks}
        return tables[check_choice(by, "by", [k for k, v in tables.items() if v is not None])]

    def story(self, by: str = "factor", top: int | None = None) -> pd.DataFrame:
        """For each answer reached, its `top` factors, trades or desks, the largest PnL first."""
        parts = self.parts(by)
        top = parts.shape[1] if top is None else check_count(top, "top")
        reached, pnl = np.flatnonzero(self.reached), parts.to_numpy()
        order = np.argsort(-np.abs(pnl[reached]), axis=1, kind="stable")[:, :top]
        rows, columns = reached.repeat(order.shape[1]), order.ravel()
        tables = {
            self.origin_name: np.broadcast_to(self.origin, np.shape(self.moves)),
            "level": self.scenarios,
            "move": self.moves,
            "move (%)": self.percent_moves,
        }
        totals = np.asarray(self.pnl)[:, None]
        tables = (tables if by == "factor" else {}) | {
            "PnL": pnl,
            "share (%)": 100 * pnl / np.where(totals, totals, np.nan),
        }
        labels = [parts.index.to_flat_index()[rows], parts.columns.to_flat_index()[columns]]
        return pd.DataFrame(
            {name: np.asarray(table)[rows, columns] for name, table in tables.items()},
            pd.MultiIndex.from_arrays(labels, names=["answer", by]),
        )

    def plot(self) -> np.ndarray:
        """The moves that matter most, and the PnL by factor, and for a book by desk and trade."""
        return draw("reverse_stress.story", self)

    def _shown(self) -> list[pd.DataFrame | str]:
        shown = [self.summary()]
        for by in ("factor", "desk", "trade") if self.trades is not None else ("factor",):
            count = min(_SHOWN_PARTS, self.parts(by).shape[1])
            if len(story := self.story(by, count).head(_SHOWN_ANSWERS * count)):
                shown += [f"\nBy {by}, largest first. Origin: {self.origin_name}.", story]
        return shown
