"""A book's VaR, shortfall and their attribution, from a small share of the valuations.

The book is learned by active learning (`learning.loop`). The figures (`tail`) are those of its
prices where it was priced and of its fits elsewhere, with bounds from the posterior variances.
"""

import warnings
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from kfin.arrays import Array, Indices, Kinds, Row, Table, as_finite, as_row, labelled, match_rows
from kfin.checks import check_count, check_number
from kfin.pricing.attribution import WHOLE_BOOK, attribution_table
from kfin.pricing.book import BookSurrogate
from kfin.pricing.learning.error_model import SAFETY, safety
from kfin.pricing.learning.failures import is_isolated
from kfin.pricing.learning.goal import Goal, negligible_error
from kfin.pricing.learning.noise import NOISES
from kfin.pricing.learning.state import BookState
from kfin.pricing.learning.validation import DEFAULT_TOLERANCE, most_wrong
from kfin.pricing.risk_result import RiskReport
from kfin.pricing.store.cache import Cache
from kfin.pricing.tail import CONFIDENCE, SHORTFALL_LEVEL, VAR_LEVEL, Tail
from kfin.pricing.trade import Engine, Trades, as_book, desk_members
from kfin.seeds import Seed, repeatable

_GOOD_ERROR = 0.01  # the relative error within which a figure counts as accurate
_FEWEST_TESTED = 20  # scenarios in an attribution test; Basel asks for 250
_SPENT = 0.75  # of the budget: what is left past this is too little for another round


class _Estimate(NamedTuple):
    """The (N,) PnL of some trades, and the variance of its error in each scenario."""

    pnl: Array
    variances: Array


def risk_report(
    book: Trades | Engine | BookSurrogate,
    scenarios: Table,
    today: Row,
    budget: int | None = None,
    rng: Seed = None,
    *,
    tolerance: float | None = None,
    var_level: float = VAR_LEVEL,
    shortfall_level: float = SHORTFALL_LEVEL,
    weights: Table | None = None,
    attribution_test: int = 0,
    kinds: Kinds | None = None,
    n_jobs: int | None = 1,
    cache: Cache = None,
) -> RiskReport:
    """VaR, shortfall and contributions of a book, without revaluing it in every scenario.

    With a tail of up to 40 scenarios, as in historical simulation, all that could be in it are
    priced in full, so the figures are exact. With more, the fits are made accurate trade by trade.
    It stops when the figures are settled.

    Parameters
    ----------
    book : dict, Engine or BookSurrogate
        Each name's `Trade`, or bare pricer. A `BookSurrogate` is brought up to date in place, with
        its own `rng`, `kinds`, `n_jobs` and `cache`, and pays for no stored price again.
    scenarios : (N, D)
        Levels of the risk factors at the horizon.
    today : (D,)
        Their levels now. A Series or dict is matched to labelled scenarios by name.
    budget : int, optional
        A cap on all trade valuations, today's and the checks included. By default 100 a trade, and
        those of the attribution test.
    tolerance : float, optional
        The root mean square error allowed in the PnL, as a share of its standard deviation. By
        default 0.05 if the tail is priced in full, and otherwise 0.003. In that case separate
        pricers are learned to 0.005 or less, since the figures rest on their fits.
    var_level, shortfall_level : float
        The two confidence levels.
    weights : (N,), optional
        The scenarios' relative probabilities; by default they are equal.
    attribution_test : int
        Revalue this many random scenarios in full, for the FRTB test. Basel asks for 250.
    rng, kinds, n_jobs, cache
        As in `BookSurrogate`.

    Returns
    -------
    RiskReport

    Raises
    ------
    ValueError
        If a price fails in a scenario that could be in the tail. The error's ``book`` holds all the
        calls paid for: mend the pricer and pass that, or use `cache`.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from kfin import risk_report
    >>> draws = pd.DataFrame({"A": np.random.default_rng(0).lognormal(4.6, 0.05, 500)})
    >>> trades = {"long": lambda x: 1000 * x[:, 0], "short": lambda x: -9 * (x[:, 0] - 99) ** 2}
    >>> report = risk_report(trades, draws, pd.Series({"A": 99.0}))
    >>> round(report.var), report.var_error, report.valuations < 70
    (14620, 0.0, True)
    """
    if not isinstance(book, BookSurrogate):
        book = BookSurrogate(as_book(book, "book"), budget, rng, n_jobs, cache, tolerance, kinds)
    points, labels = book._scenarios(scenarios)
    origin = as_row(today, "today", labels, points.shape[1])
    tail = Tail(
        probabilities=_probabilities(weights, scenarios, len(points)),
        var_level=check_number(var_level, "var_level", 0.5, 1, strict=True),
        shortfall_level=check_number(shortfall_level, "shortfall_level", 0.5, 1, strict=True),
    )
    tolerance = book.tolerance if tolerance is None else check_number(tolerance, "tolerance", 0)
    if attribution_test:
        check_count(attribution_test, "attribution_test", _FEWEST_TESTED)
    tested = repeatable(book.rng).permutation(len(points))[:attribution_test]
    goal = Goal.of_report(tail, tolerance)
    budget = book.budget if budget is None else budget
    index = scenarios.index if isinstance(scenarios, pd.DataFrame) else pd.RangeIndex(len(points))
    try:
        with book._learning(points, labels, goal, budget, origin, len(tested)) as state:
            wanted = max(goal.tolerance, _GOOD_ERROR) if tolerance is None else tolerance
            return _report(book, state, tail, wanted, tested, index)
    except ValueError as error:
        error.book = book  # type: ignore[attr-defined]
        raise


def _probabilities(weights: Table | None, scenarios: Table, count: int) -> Array:
    if weights is None:
        return np.full(count, 1 / count)
    values = as_finite(match_rows(weights, scenarios, "weights"), "weights")
    if values.shape != (count,) or values.min() < 0 or not values.any():
        raise ValueError(
            f"weights has shape {values.shape}; pass {count} numbers, one for each scenario, that "
            "are not negative and not all 0."
        )
    return values / values.sum()


def _report(
    book: BookSurrogate,
    state: BookState,
    tail: Tail,
    tolerance: float,
    tested: Indices,
    index: pd.Index,
) -> RiskReport:
    valuer = state.valuer
    allowed = valuer.budget - len(tested) * len(state.tables)
    is_nearly_spent = max(valuer.asked, valuer.paid) >= _SPENT * allowed
    values = state.values()
    priced = state.exact
    now, now_variances = _today(book, state)
    pnl = (values - now[:, None]).T
    total = _Estimate(pnl.sum(axis=1), state.variances().sum(axis=0) + now_variances.sum())
    members = desk_members(book.desks_)
    desks = _desks(state, members, pnl, now_variances)
    state.price(state.cells(tested))
    _refuse_failed_tail(state, tail, total, index)

    attribution = None
    wrong_share = None
    if len(tested):
        estimates = {desk: one.pnl for desk, one in desks.items()} | {WHOLE_BOOK: total.pnl}
        attribution, misses = _attribution_test(state, tested, now, members, estimates)
        wrong_share = most_wrong(misses > DEFAULT_TOLERANCE * total.pnl.std())
        # The test may have hit what the fits had not.
        unforeseen = np.mean(misses**2) / SAFETY**2 - total.variances.mean()
        total = total._replace(variances=total.variances + max(unforeseen, 0))

    deviation = total.pnl.std()
    figures = _figures(tail, total)
    error = safety(total.variances) * float(np.sqrt(total.variances.mean()))
    failed = state.failed[:, : len(index)].T
    limits = _GOOD_ERROR * np.maximum(np.abs([figures["var"], figures["shortfall"]]), deviation)
    errors = np.array([figures["var_error"], figures["shortfall_error"], error])
    is_within = errors <= np.append(limits, tolerance * deviation) + SAFETY * negligible_error(
        values
    )
    names = pd.Index(book.names_, tupleize_cols=False)
    contributions = tail.contributions(pnl, np.sqrt(total.variances))
    by_desk = [
        _figures(tail, desks[desk]) | {"contribution": contributions[own].sum()}
        for desk, own in members.items()
    ]
    var_sampling_error, shortfall_sampling_error = tail.sampling_errors(total.pnl)
    return RiskReport(
        pnl=labelled(np.where(failed, np.nan, pnl), index, names),
        priced=labelled(priced.T, index, names),
        **figures,
        var_level=tail.var_level,
        shortfall_level=tail.shortfall_level,
        contributions=pd.Series(contributions, names, name="contribution to the shortfall"),
        by_desk=pd.DataFrame(by_desk, pd.Index(list(members), tupleize_cols=False)),
        error=error,
        accurate=bool(is_within.all() and not failed.any()),
        var_sampling_error=var_sampling_error,
        shortfall_sampling_error=shortfall_sampling_error,
        valuations=valuer.paid * len(names) // len(state.tables),
        full_valuations=(len(index) + 1) * len(names),
        budget_spent=bool(is_nearly_spent and not is_within.all()),
        attribution=attribution,
        wrong_share=wrong_share,
        book=book,
    )


def _attribution_test(
    state: BookState,
    tested: Indices,
    now: Array,
    members: dict[Hashable, list[int]],
    estimates: dict[Hashable, Array],
) -> tuple[pd.DataFrame, Array]:
    """Basel's table from the `tested` rows, and the book's errors there beyond its noise."""
    rows = tested[~np.isnan(state.prices[:, tested]).any(axis=0)]
    truth = state.prices[:, rows].T - now
    truths = {desk: truth[:, own].sum(axis=1) for desk, own in members.items()}
    truths[WHOLE_BOOK] = truth.sum(axis=1)
    misses = np.abs(estimates[WHOLE_BOOK][rows] - truths[WHOLE_BOOK])
    beyond_noise = np.maximum(misses - NOISES * np.linalg.norm(state.noise), 0)
    return attribution_table(estimates, rows, truths), beyond_noise


def _today(book: BookSurrogate, state: BookState) -> tuple[Array, Array]:
    """Each trade's value today, and the variance of its error, which only noise gives it."""
    (row,) = state.rows.today
    point = state.rows.points[[row]]
    values = state.prices[:, row].copy()
    variances = state.noise**2
    for fit in book.fits_:
        if state.noise[fit.outputs].any() and fit.region.contains(point[:, fit.factors])[0]:
            values[fit.outputs] = fit.values(point)[0]  # the fit has averaged the noise away
            variances[fit.outputs] = book.trade_errors_[fit.outputs] ** 2
    return values, variances


def _desks(
    state: BookState, members: dict[Hashable, list[int]], pnl: Array, now_variances: Array
) -> dict[Hashable, _Estimate]:
    """Each desk's PnL, and the variance of its error."""
    numbers = np.empty(pnl.shape[1], np.intp)
    for number, own in enumerate(members.values()):
        numbers[own] = number
    variances = np.zeros((len(members), len(pnl)))
    exact = state.exact
    for group in state.groups:
        present = np.unique(numbers[group.trades])
        parts = numbers[group.trades, None] == present
        variances[present] += group.part_variances(parts).T * ~exact[group.trades].all(axis=0)
    return {
        desk: _Estimate(pnl[:, own].sum(axis=1), own_variances + now_variances[own].sum())
        for (desk, own), own_variances in zip(members.items(), variances, strict=True)
    }


def _figures(tail: Tail, estimate: _Estimate) -> dict[str, float]:
    pnl = estimate.pnl
    deviations = np.sqrt(estimate.variances)
    return {
        "var": tail.var(pnl),
        "var_error": tail.bound(tail.var, pnl, deviations),
        "shortfall": tail.shortfall(pnl),
        "shortfall_error": tail.bound(tail.shortfall, pnl, deviations),
    }


def _refuse_failed_tail(state: BookState, tail: Tail, total: _Estimate, index: pd.Index) -> None:
    """Raise if a failed price could be in the tail, and warn of any others."""
    failed = state.failed[:, : len(index)]
    if not failed.any():
        return
    edge = total.pnl[tail.rows(total.pnl)].max()
    is_clear = total.pnl - CONFIDENCE * np.sqrt(total.variances) > edge
    places = []
    is_serious = False
    for trade in np.flatnonzero(failed.any(axis=1)):
        rows = np.flatnonzero(failed[trade]).tolist()
        scenarios = state.rows.scenarios[:, state.factors[trade]]
        priced = np.flatnonzero(~np.isnan(state.prices[trade, : len(index)]))
        is_serious |= not all(is_clear[row] and is_isolated(scenarios, priced, row) for row in rows)
        shown = ", ".join(map(str, index[rows[:5]])) + (", ..." if len(rows) > 5 else "")
        places.append(f"{state.layout.names[trade]!r} in the scenarios {shown}")
    message = f"Prices failed (an exception, NaN or inf) for {'; '.join(places[:10])}."
    if is_serious:
        raise ValueError(
            f"{message} Such scenarios could be in the tail, so no VaR is given. Mend the pricer, "
            "or drop them. The calls paid for are in the cache, if any, and in this error's book."
        )
    warnings.warn(f"{message} Their PnLs are NaN.", RuntimeWarning, stacklevel=4)
