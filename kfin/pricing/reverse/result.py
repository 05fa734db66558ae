"""What a reverse stress test returns."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from kfin.arrays import Array
from kfin.checks import check_choice, check_count
from kfin.results import ShownAsTable, draw, number

Values: TypeAlias = Array | pd.Series | pd.DataFrame

_SHOWN_PARTS = 5  # of each of the first three answers
_OF_A_SCENARIO = ("scenarios", "distance", "moves", "percent_moves", "shares", "trades", "desks")


@dataclass(frozen=True, repr=False)
class StressResult(ShownAsTable):
    """T scenarios of D columns, each with its value, its plausibility and its PnL in parts.

    Values are in the pricer's own units, and (T, P) for a pricer of P instruments. If the given
    scenarios were a DataFrame, the fields are pandas objects.

    Attributes
    ----------
    targets : (T,)
    losses : (T,) or None
        The losses from the origin, if they were asked for in place of targets.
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
        The scenario less the origin: in each column's units, and in percent if it stays positive.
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
    closest : StressResult or None
        If a target is out of reach: the same result, with the worst scenario found in that row.

    Examples
    --------
    >>> import numpy as np
    >>> from kfin import reverse_stress
    >>> scenarios = np.random.default_rng(0).normal(100, 5, size=(200, 1))
    >>> result = reverse_stress(lambda x: 10 * x[:, 0], scenarios, losses=[80], origin=[100])
    >>> result.story().round(1).to_dict("records")
    [{'today': 100.0, 'level': 92.0, 'move': -8.0, 'move (%)': -8.0, 'PnL': -80.0}]
    """

    targets: Values
    losses: Values | None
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
    closest: "StressResult | None" = None

    def _without_misses(self) -> Self:
        """With NaN for all that describes a scenario which misses its target."""
        if np.all(self.reached):
            return self
        mask = np.where(self.reached, 1, np.nan)
        parts = {name: vars(self)[name] for name in _OF_A_SCENARIO}
        masked = {name: (part.T * mask).T for name, part in parts.items() if part is not None}
        return replace(self, closest=self, **masked)

    def names(self) -> pd.Index:
        """The name of each answer: its label, or else the loss that was asked for.

        Returns
        -------
        Index with an entry for each answer.
        """
        index = pd.DataFrame(self.reached).index
        if self.losses is None or not isinstance(index, pd.RangeIndex):
            return index
        return "loss of " + pd.Index(pd.DataFrame(self.losses).sum(axis=1).map(number))

    def summary(self) -> pd.DataFrame:
        """A row for each answer: how well it meets its target, and how plausible it is.

        Returns
        -------
        DataFrame of the loss or target, the value and its error, the distance and the frequency.
        """
        prefix = "estimated " if self.estimated else ""
        asked = {"target": self.targets} if self.losses is None else {"loss": self.losses}
        parts = asked | {
            "reached": self.reached,
            f"{prefix}value": self.value,
            f"{prefix}error": self.error,
            "PnL": self.pnl,
            "distance": self.distance,
            "frequency": self.frequency,
            "frequency low": np.asarray(self.frequency_interval)[:, 0],
            "frequency high": np.asarray(self.frequency_interval)[:, 1],
        }
        tables = [
            pd.DataFrame(part).add_prefix(f"{name} ")
            if part.ndim == 2
            else pd.Series(part, name=name)
            for name, part in parts.items()
        ]
        return pd.concat([table.set_axis(self.names()) for table in tables], axis=1)

    def parts(self, by: str = "factor") -> pd.DataFrame:
        """The PnL of each answer, in parts.

        Parameters
        ----------
        by : "factor", or for a book "trade" or "desk"

        Returns
        -------
        DataFrame with a row for each answer, and a column for each part.
        """
        factors = pd.DataFrame(self.shares).fillna(0).mul(np.asarray(self.pnl), axis=0)
        tables = {"factor": factors, "trade": self.trades, "desk": self.desks}
        return tables[check_choice(by, "by", [k for k, v in tables.items() if v is not None])]

    def story(self, by: str = "factor", top: int | None = None) -> pd.DataFrame:
        """What makes each answer's PnL. A target out of reach shows the worst scenario found.

        Parameters
        ----------
        by : "factor", or for a book "trade" or "desk"
        top : int, optional
            How many of them to show for each answer, the largest PnL first.

        Returns
        -------
        DataFrame with a row for each answer and part: its PnL, and a factor's level and move.
        """
        whole = self.closest or self
        parts = whole.parts(by)
        top = None if top is None else check_count(top, "top")
        columns = np.argsort(-np.abs(parts.to_numpy()), axis=1, kind="stable")[:, :top]
        rows = np.arange(len(parts)).repeat(columns.shape[1])
        tables = {
            self.origin_name: np.broadcast_to(self.origin, np.shape(self.moves)),
            "level": whole.scenarios,
            "move": whole.moves,
            "move (%)": whole.percent_moves,
        }
        tables = (tables if by == "factor" else {}) | {"PnL": parts}
        labels = [self._captions()[rows], parts.columns.to_flat_index()[columns.ravel()]]
        return pd.DataFrame(
            {name: np.asarray(table)[rows, columns.ravel()] for name, table in tables.items()},
            pd.MultiIndex.from_arrays(labels, names=["answer", by]),
        )

    def _captions(self) -> pd.Index:
        captions = [
            name if reached else f"{name} is out of reach; the closest PnL found is {number(pnl)}"
            for name, reached, pnl in zip(self.names(), self.reached, self.pnl, strict=True)
        ]
        return pd.Index(captions, tupleize_cols=False)

    def plot(self) -> np.ndarray:
        """Draw the moves that matter most, and the PnL by factor, desk and trade.

        Returns
        -------
        An array of Axes, with the same bars as `story` has rows.
        """
        return draw("reverse_stress.story", self.closest or self, self._captions())

    def _shown(self) -> list[pd.DataFrame | str]:
        shown = [self.summary()]
        for by in ("factor",) if self.trades is None else ("factor", "desk", "trade"):
            count = min(_SHOWN_PARTS, self.parts(by).shape[1])
            if count > 1 or by != "desk":
                title = f"\nBy {by}, largest first. Origin: {self.origin_name}."
                shown += [title, self.story(by, count).head(3 * count)]
        return shown
