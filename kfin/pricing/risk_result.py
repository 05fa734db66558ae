"""The result of `risk_report`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kfin.pricing.book import BookSurrogate
from kfin.results import ShownAsTable, draw

_ZONES = ("red", "amber")


@dataclass(frozen=True, repr=False, eq=False)
class RiskReport(ShownAsTable):
    """What `risk_report` found, in the book's currency. Risk is positive for a loss.

    Attributes
    ----------
    pnl : DataFrame (N, T)
        Each trade's change in value from today, by scenario. It is NaN where a price failed.
    priced : DataFrame (N, T)
        True where that is the pricer's own, and False where it is an estimate.
    var, shortfall : float
        The value at risk at `var_level`, and the expected shortfall at `shortfall_level`.
    contributions, desk_contributions : Series
        Each trade's, and each desk's, mean loss in the shortfall's scenarios. They add up to it.
    by_desk : DataFrame
        Each desk's own VaR and shortfall, their error bounds, and its contribution.
    error, var_error, shortfall_error : float
        Bounds on the distance from full revaluation. The first, on the root mean square error of
        the book's PnL, is meant to hold 9 times in 10, and the others 19 times in 20.
    accurate : bool
        Whether VaR and shortfall are within 1% (of the PnL's standard deviation, if that is more),
        the PnL within its tolerance (by default, no tighter than 1%), and no price failed.
    var_sampling_error, shortfall_sampling_error : float
        The longer half of the 95% interval that comes from having only N independent scenarios.
    valuations, full_valuations : int
        Trade valuations paid for in this report, and those of full revaluation.
    budget_spent : bool
        Whether the budget ended the run, short of the accuracy wanted.
    attribution : DataFrame or None
        The FRTB test of the PnL against full revaluation, by desk, if it was asked for.
    wrong_share : float or None
        From that test: the share of the scenarios whose PnL could be off by more than 5% of its
        standard deviation, at 95% confidence. It covers features that no fit has seen.
    book : BookSurrogate
        The fit, for Greeks, reverse stress, saving and tomorrow's report.

    Examples
    --------
    >>> import numpy as np
    >>> from kfin import risk_report
    >>> report = risk_report({"long": lambda x: x[:, 0]}, np.arange(199.0)[:, None], [100])
    >>> round(report.var, 2), report.accurate
    (99.0, True)
    """

    pnl: pd.DataFrame
    priced: pd.DataFrame
    var: float
    shortfall: float
    var_level: float
    shortfall_level: float
    contributions: pd.Series
    by_desk: pd.DataFrame
    error: float
    var_error: float
    shortfall_error: float
    accurate: bool
    var_sampling_error: float
    shortfall_sampling_error: float
    valuations: int
    full_valuations: int
    budget_spent: bool
    attribution: pd.DataFrame | None
    wrong_share: float | None
    book: BookSurrogate

    @property
    def desk_contributions(self) -> pd.Series:
        """Each desk's mean loss in the shortfall's scenarios."""
        return self.by_desk["contribution"].rename(self.contributions.name)

    def summary(self) -> pd.DataFrame:
        """The figures, with their surrogate error beside their sampling error.

        Returns
        -------
        DataFrame with rows for the VaR, the shortfall and the PnL's standard deviation.
        """
        table = {
            "value": [self.var, self.shortfall, np.nanstd(self.pnl.to_numpy().sum(axis=1))],
            "surrogate error": [self.var_error, self.shortfall_error, self.error],
            "sampling error": [self.var_sampling_error, self.shortfall_sampling_error, np.nan],
        }
        names = [
            f"VaR, {100 * self.var_level:g}%",
            f"shortfall, {100 * self.shortfall_level:g}%",
            "PnL's standard deviation",
        ]
        return pd.DataFrame(table, names)

    def notes(self) -> list[str]:
        """What it cost, and anything that a reader of the figures must know.

        Returns
        -------
        A list of sentences.
        """
        count = len(self.pnl)
        whole = self.priced.all(axis=1).sum()
        notes = [
            f"{self.valuations:,} valuations, {self.valuations / self.full_valuations:.2%} of "
            f"{self.full_valuations:,} in full. Of {count:,} scenarios, {whole:,} are priced whole"
            + ("." if whole == count else ", and the others' PnLs are estimates."),
            "The VaR interpolates, with the k-th worst of N scenarios at probability k / (N + 1).",
        ]
        if (1 - self.var_level) * (count + 1) < 1 - 1e-9:
            notes[1] = (
                "There are too few scenarios for a VaR at this level; it is their worst loss."
            )
        if failed := int(self.pnl.isna().sum().sum()):
            notes.append(f"{failed:,} valuations failed, and are taken to lie outside the tail.")
        elif not self.accurate and self.budget_spent:
            notes.append("The budget is too small for the accuracy wanted; raise it.")
        elif not self.accurate:
            notes.append("The accuracy is short of that wanted, and not for lack of budget.")
        if self.attribution is not None:
            notes.append(self._attribution_note(self.attribution))
            notes.append(f"At most {self.wrong_share:.1%} of the scenarios can be far off.")
        elif whole < count:
            notes.append("A feature that no valuation hit is not counted; see attribution_test.")
        return notes

    @staticmethod
    def _attribution_note(table: pd.DataFrame) -> str:
        rows = [
            f"{desk} is {row.zone} ({row.remark})"
            for zone in _ZONES
            for desk, row in table[table["zone"] == zone].iterrows()
        ]
        return f"FRTB attribution test: {'; '.join(rows) or 'every desk is in the green zone'}."

    def _shown(self) -> list[pd.DataFrame | str]:
        return [self.summary(), *self.notes()]

    def plot(self) -> np.ndarray:
        """The PnL's histogram with its VaR and shortfall, and the largest contributions.

        Returns
        -------
        The Axes of the figure.
        """
        return draw("extrapolation.risk", self)
