"""A book's VaR, shortfall and their attribution, from a small share of the valuations."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kfin.arrays import Array, Row, Table, as_row, labelled
from kfin.checks import check_count
from kfin.finance.tail import value_at_risk
from kfin.pricing.book import LEAST_CALLS, BookSurrogate
from kfin.pricing.learning.audit import DEFAULT_TOLERANCE, most_wrong
from kfin.pricing.learning.noise import NOISES
from kfin.pricing.learning.plan import SHORTFALL_LEVEL, VAR_LEVEL, contenders, evened
from kfin.pricing.paid import Purse, refuse_failures
from kfin.pricing.record import Cache
from kfin.pricing.trade import Position, Trades, as_trades
from kfin.results import ShownAsTable, draw
from kfin.seeds import Seed, repeatable

_NO_DESK, _WHOLE_BOOK = "no desk", "whole book"
_NORMAL_95 = 1.96
_GOOD_ERROR = 0.01  # of each figure: a larger surrogate error calls for a larger budget
_ROUNDING = 1e-5  # of the trades' own moves: an error that even a hedged book can ignore
_SUMMING = 1e-4  # of a bound: what is left of it for rounding, where every trade is priced
_GREEN, _RED = (0.80, 0.09), (0.70, 0.12)  # Spearman and Kolmogorov-Smirnov: Basel's MAR32.42
_FEWEST_FOR_VAR = 99  # scenarios: of fewer, even the worst is not a loss of 1 in 100
_FEWEST_TESTED = 20  # scenarios in an attribution test; Basel asks for 250


@dataclass(frozen=True, repr=False, eq=False)
class RiskReport(ShownAsTable):
    """What `risk_report` found, in the book's currency. Risk is positive for a loss.

    Attributes
    ----------
    pnl : DataFrame (N, T)
        Each trade's change in value from today, by scenario.
    var, shortfall : float
        The 99% value at risk and the 97.5% expected shortfall.
    contributions, desk_contributions : Series
        Each trade's, and each desk's, mean loss in the shortfall's scenarios. They add up to it.
    error, var_error, shortfall_error : float
        Bounds on the distance from full revaluation, which hold about 19 times in 20. The first
        is the root mean square error of the book's PnL.
    var_sampling_error, shortfall_sampling_error : float
        Half the 95% interval that comes from having only N independent scenarios.
    valuations, full_valuations : int
        Trade valuations paid for in this report, and those of full revaluation.
    attribution : DataFrame or None
        The FRTB test of the PnL against full revaluation, by desk, if it was asked for.
    wrong_share : float or None
        From that test: the share of the scenarios whose PnL could be off by more than 5% of its
        standard deviation, at 95% confidence. It covers features that no fit has seen.
    book : BookSurrogate
        The fit, for Greeks, reverse stress, saving and tomorrow's report.

    Examples
    --------
    >>> report = risk_report({"long": lambda x: x[:, 0]}, np.arange(199.0)[:, None], [100])
    >>> round(report.var, 2), report.accurate
    (99.0, True)
    """

    pnl: pd.DataFrame
    var: float
    shortfall: float
    contributions: pd.Series
    desk_contributions: pd.Series
    error: float
    var_error: float
    shortfall_error: float
    var_sampling_error: float
    shortfall_sampling_error: float
    valuations: int
    full_valuations: int
    attribution: pd.DataFrame | None
    wrong_share: float | None
    book: BookSurrogate

    @property
    def accurate(self) -> bool:
        """Whether the budget sufficed to bring each surrogate error within 1% of its figure."""
        table = self.summary()
        sizes = np.maximum(table["value"].abs(), table["value"].iloc[2])
        hedged = _ROUNDING * self.pnl.std(ddof=0).sum()
        return bool((table["surrogate error"] <= _GOOD_ERROR * sizes + hedged).all())

    def summary(self) -> pd.DataFrame:
        """The figures, with their surrogate error beside their sampling error."""
        table = {
            "value": [self.var, self.shortfall, self.pnl.to_numpy().sum(axis=1).std()],
            "surrogate error": [self.var_error, self.shortfall_error, self.error],
            "sampling error": [self.var_sampling_error, self.shortfall_sampling_error, np.nan],
        }
        return pd.DataFrame(table, ["VaR, 99%", "shortfall, 97.5%", "PnL's standard deviation"])

    def notes(self) -> list[str]:
        """What it cost, and anything that a reader of the figures must know."""
        share = self.valuations / self.full_valuations
        notes = [
            f"{self.valuations:,} valuations, {share:.2%} of {self.full_valuations:,} in full."
        ]
        if len(self.pnl) < _FEWEST_FOR_VAR:
            notes.append("There are too few scenarios for a 99% VaR; it is their worst loss.")
        if not self.accurate:
            notes.append("The budget is too small for an accuracy of 1%; raise it.")
        if failed := sum(position.n_failed for position in self.book.positions_.values()):
            notes.append(f"{failed:,} valuations failed, and the fits' values stand in for them.")
        if self.attribution is not None:
            notes.append(f"FRTB attribution test: {self.attribution['zone'].iloc[-1]} zone.")
            notes.append(f"At most {self.wrong_share:.1%} of the scenarios can be far off.")
        elif self.error:
            notes.append("A feature that no valuation hit is not counted; see attribution_test.")
        return notes

    def _shown(self) -> list[pd.DataFrame | str]:
        return [self.summary(), *self.notes()]

    def plot(self) -> np.ndarray:
        """The PnL's histogram with its VaR and shortfall, and the largest contributions."""
        return draw("extrapolation.risk", self)


def risk_report(
    book: Trades | BookSurrogate,
    scenarios: Table,
    today: Row,
    budget: int | None = None,
    rng: Seed = None,
    *,
    attribution_test: int = 0,
    n_jobs: int | None = 1,
    cache: Cache = None,
) -> RiskReport:
    """VaR, shortfall and contributions of a book, without revaluing it in every scenario.

    Parameters
    ----------
    book : dict or BookSurrogate
        Each name's `Trade`, or bare pricer. A `BookSurrogate` is brought up to date in place,
        with its own `rng`, `n_jobs` and `cache`, and pays only for what has changed.
    scenarios : (N, D)
        Levels of the risk factors at the horizon, all equally likely.
    today : (D,)
        Their levels now. A Series or dict is matched to labelled scenarios by name.
    budget : int, optional
        A hard cap on all trade valuations, today's and the checks included. By default 100 a
        trade, and those of the attribution test.
    attribution_test : int
        Revalue this many random scenarios in full, for the FRTB test. Basel asks for 250.
    rng, n_jobs, cache
        As in `BookSurrogate`.

    Examples
    --------
    >>> draws = pd.DataFrame({"A": np.random.default_rng(0).lognormal(4.6, 0.05, 10_000)})
    >>> trades = {"long": lambda x: 1000 * x[:, 0], "short": lambda x: -9 * (x[:, 0] - 99) ** 2}
    >>> report = risk_report(trades, draws, pd.Series({"A": 99.0}))
    >>> round(report.var, -2), report.valuations <= 200
    (11700.0, True)
    """
    if not isinstance(book, BookSurrogate):
        book = BookSurrogate(as_trades(book, "book"), budget, rng, n_jobs, cache)
    points, labels = book.points(scenarios)
    origin = as_row(today, "today", labels, points.shape[1])[None]
    budget, count = book.budget if budget is None else budget, len(book.current())
    if attribution_test:
        check_count(attribution_test, "attribution_test", _FEWEST_TESTED)
    tested = min(attribution_test, len(points))
    cap = book.cap(budget) + (tested * count if budget is None else 0)
    check_count(cap, "budget, with the attribution test,", (LEAST_CALLS + tested) * count)

    purse = Purse(cap - (1 + tested) * count, book.n_jobs)
    book.learn(scenarios, purse, budget)
    pnl = book.estimate(points)
    purse.budget = cap - tested * count
    now = book.revalue(origin, purse)
    noise = np.array([position.noise for position in book.positions_.values()])
    scatter = np.linalg.norm(noise)
    for column, position in enumerate(book.positions_.values()):
        refuse_failures(now[:, column], origin[:, position.inputs], f"Today, {position.calls.name}")
        if position.noise and position.holds(origin)[0]:  # the fit has averaged the noise away
            now[:, column], noise[column] = position.predict(origin), position.errors[0]
    pnl -= now
    purse.budget = cap
    names = list(book.positions_)
    desks = [_NO_DESK if p.desk is None else p.desk for p in book.positions_.values()]
    total, attribution, wrong_share = pnl.sum(axis=1), None, None
    errors = book.error_bounds()
    errors[1] = _var_error(total, points, list(book.positions_.values()), errors[1])
    errors = np.hypot(errors, _NORMAL_95 * np.linalg.norm(noise))
    if tested:
        rows = repeatable(book.rng).choice(len(points), tested, replace=False)
        truth = book.revalue(points[rows], purse) - now
        attribution, misses = _attribution(pnl[rows], truth, desks), total[rows] - truth.sum(axis=1)
        misses = np.maximum(np.abs(misses[np.isfinite(misses)]) - NOISES * scatter, 0)
        wrong_share = most_wrong((misses > DEFAULT_TOLERANCE * total.std()).sum(), len(misses))
        if (seen := np.linalg.norm(misses) / np.sqrt(len(misses) or 1)) > errors[0]:
            errors = np.maximum(errors, seen)  # the test has hit what the fits had not

    weights = np.clip((1 - SHORTFALL_LEVEL) * len(total) - total.argsort().argsort(), 0, 1)
    contributions = labelled(-(weights / weights.sum()) @ pnl, pd.Index(names, tupleize_cols=False))
    contributions.name = "contribution to the shortfall"
    return RiskReport(
        labelled(pnl, scenarios.index if isinstance(scenarios, pd.DataFrame) else None, names),
        _var(total),
        float(contributions.sum()),
        contributions,
        contributions.groupby(np.array(desks, object), sort=False).sum(),
        float(errors[0]),
        float(errors[1]),
        float(errors[2]),
        *_sampling_errors(total),
        purse.paid,
        (len(points) + 1) * count,
        attribution,
        wrong_share,
        book,
    )


def _var(pnl: Array) -> float:
    return float(value_at_risk(pnl, VAR_LEVEL) if len(pnl) >= _FEWEST_FOR_VAR else -pnl.min())


def _var_error(pnl: Array, scenarios: Array, positions: list[Position], bound: float) -> float:
    """How far the VaR moves if every scenario errs by its part of `bound` that is not priced."""
    variances, (near, _) = np.array([p.errors[1] for p in positions]) ** 2, contenders(pnl)
    left = evened(variances) @ [position.estimated(scenarios[near]) for position in positions]
    shifts, var = np.full(len(pnl), bound), _var(pnl)
    shifts[near] *= np.sqrt(left / (variances.sum() or 1)) + _SUMMING
    return max(_var(pnl - shifts) - var, var - _var(pnl + shifts))


def _sampling_errors(pnl: Array) -> tuple[float, float]:
    """The VaR's from the order statistics around it, the shortfall's from its excess losses."""
    count, tail = len(pnl), 1 - VAR_LEVEL
    reach = _NORMAL_95 * np.sqrt(tail * VAR_LEVEL / count)
    var_error = (
        np.ptp(np.quantile(pnl, [tail - reach, tail + reach])) / 2 if reach < tail else np.inf
    )
    excess = np.maximum(np.quantile(pnl, 1 - SHORTFALL_LEVEL) - pnl, 0) / (1 - SHORTFALL_LEVEL)
    return float(var_error), float(_NORMAL_95 * excess.std() / np.sqrt(count))


def _attribution(estimate: Array, truth: Array, desks: list[Hashable]) -> pd.DataFrame:
    """Basel's two statistics and their zone, for each desk and the book, from (n, T) PnLs."""
    from scipy.stats import ks_2samp, spearmanr

    priced, rows = np.isfinite(truth).all(axis=1), {}
    for desk in [*dict.fromkeys(desks), _WHOLE_BOOK]:
        own = [desk is _WHOLE_BOOK or one == desk for one in desks]
        ours, theirs = (pnl[priced][:, own].sum(axis=1) for pnl in (estimate, truth))
        flat = np.ptp(ours) == 0 or np.ptp(theirs) == 0
        rank = float(np.allclose(ours, theirs) if flat else spearmanr(ours, theirs).statistic)
        gap = ks_2samp(ours, theirs, method="asymp").statistic
        green, red = rank > _GREEN[0] and gap < _GREEN[1], rank < _RED[0] or gap > _RED[1]
        rows[desk] = [rank, gap, "green" if green else "red" if red else "amber"]
    return pd.DataFrame.from_dict(rows, "index", columns=["Spearman", "Kolmogorov-Smirnov", "zone"])
