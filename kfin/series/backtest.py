"""A rolling out-of-sample backtest of one-day value at risk and expected shortfall."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from kfin.checks import Array, Seed, check_count, check_number
from kfin.parallel import map_jobs
from kfin.results import ShownAsTable
from kfin.series import coverage
from kfin.series.garch import MIN_RETURNS, Garch
from kfin.series.inputs import as_weights
from kfin.series.maps import SimpleReturns, as_history
from kfin.series.noise import noise_source
from kfin.series.risk import expected_shortfall, value_at_risk

REFERENCE = "filtered historical"
METHODS = ("kernel", "Gaussian GARCH", "Student t GARCH", REFERENCE, "historical")
_DRAWS = 20_000
_DAYS_AT_ONCE = 64


@dataclass(frozen=True, repr=False, eq=False)
class VarBacktest(ShownAsTable):
    """Daily forecasts by method, as positive fractions of wealth, and what happened.

    Attributes
    ----------
    returns : Series
        The portfolio's return on each forecast day.
    var, shortfall : DataFrame
        Days by methods: value at risk at `var_level`, expected shortfall at `shortfall_level`.
    shortfall_var : DataFrame
        Value at risk at `shortfall_level`, where the shortfall's tail begins.
    """

    returns: pd.Series
    var: pd.DataFrame
    shortfall: pd.DataFrame
    shortfall_var: pd.DataFrame
    var_level: float
    shortfall_level: float

    @property
    def breaches(self) -> pd.DataFrame:
        """Days by methods: whether the loss exceeded the value at risk."""
        return self.var.lt(-self.returns, axis=0)

    def summary(self) -> pd.DataFrame:
        """Scores by method.

        "t vs filtered" is the Diebold-Mariano statistic of the quantile loss against filtered
        historical simulation: above 2 is worse, under -2 better. "loss / ES" is the mean loss over
        the mean expected shortfall on the days in its tail, and should be 1.
        """
        returns, rate, breaches = self.returns.to_numpy(), 1 - self.var_level, self.breaches
        losses = {
            m: coverage.quantile_loss(returns, self.var[m].to_numpy(), rate) for m in self.var
        }
        rows = {}
        for method, loss in losses.items():
            breached = breaches[method].to_numpy()
            in_tail = -self.returns > self.shortfall_var[method]
            rows[method] = {
                "breaches": int(breached.sum()),
                "breach rate (%)": 100 * breached.mean(),
                "Kupiec p": coverage.kupiec(breached, rate),
                "Christoffersen p": coverage.christoffersen(breached),
                "quantile loss (bp)": 1e4 * loss.mean(),
                "t vs filtered": coverage.diebold_mariano(loss - losses[REFERENCE]),
                "loss / ES": -self.returns[in_tail].mean() / self.shortfall[method][in_tail].mean(),
            }
        return pd.DataFrame.from_dict(rows, orient="index")


def backtest_var(
    prices: Any,
    weights: Any = None,
    *,
    garch: Garch | None = None,
    per_asset: bool = True,
    window: int = 1000,
    refit: int = 250,
    var_level: float = 0.99,
    shortfall_level: float = 0.975,
    rng: Seed = None,
    n_jobs: int | None = 1,
) -> VarBacktest:
    """Forecast each day's risk from earlier days alone, by five methods.

    Four methods filter simple returns with GARCH and differ in their noise: the kernel generator,
    Gaussian, Student t, and the historical noise itself. The fifth is plain historical simulation.
    Parameters and noise are estimated every `refit` days; variances move daily.

    Parameters
    ----------
    prices : (T, D) DataFrame or array
    weights : (D,) array, Series or dict, optional
        Fractions of wealth, restored daily; equal by default.
    garch : Garch, optional
        The filter, unfitted; GARCH(1, 1) by default.
    per_asset : bool
        Filter each asset and draw their noise jointly, as `PathModel` does. Otherwise filter the
        portfolio's own returns. On one series, Gaussian and Student t GARCH are each estimated by
        their own likelihood, as in the textbooks.
    window : int
        Returns behind each estimate. Forecasts start after the first window.
    refit : int
        Days between estimates. Each such span is one job for `n_jobs`.
    """
    window, refit = check_count(window, "window", MIN_RETURNS), check_count(refit, "refit")
    levels = (
        check_number(var_level, "var_level", 0.5, 1 - 1 / window),
        check_number(shortfall_level, "shortfall_level", 0.5, 1 - 1 / window),
    )
    if not isinstance(garch, Garch | None):
        raise ValueError(f"garch is {garch!r}; pass a map such as Garch(1, 1).")
    returns = SimpleReturns().forward(as_history(prices, "prices", window + 2))
    fractions = as_weights(weights, list(returns))
    portfolio = returns @ fractions
    if per_asset:
        returns, fractions = returns.loc[:, fractions != 0], fractions[fractions != 0]
    else:
        returns, fractions = portfolio.to_frame("portfolio"), np.ones(1)

    starts = range(window, len(returns), refit)
    seeds = np.random.default_rng(rng).integers(2**63, size=len(starts))
    spans = [returns.iloc[start - window : start + refit] for start in starts]
    forecast = partial(_forecast_span, fractions, garch or Garch(), window, levels)
    jobs = list(zip(spans, seeds, strict=True))
    figures = np.concatenate(map_jobs(forecast, jobs, n_jobs, "backtest"), axis=1)
    realised = portfolio.iloc[window:]
    var, shortfall, threshold = (pd.DataFrame(part, realised.index, METHODS) for part in figures)
    return VarBacktest(realised, var, shortfall, threshold, *levels)


def _forecast_span(
    weights: Array,
    template: Garch,
    window: int,
    levels: tuple[float, float],
    job: tuple[pd.DataFrame, int],
) -> Array:
    """(3, days, methods) risk figures for the days that follow the first `window` returns."""
    returns, rng = job[0], np.random.default_rng(job[1])
    known = returns.iloc[:window]

    @cache
    def fitted(likelihood: str) -> tuple[Array, Array, float]:
        """Historical noise, and the portfolio's daily exposures to it and mean return."""
        garch = Garch(template.p, template.q, asymmetric=template.asymmetric, likelihood=likelihood)
        noise = garch.fit(known).forward(known.to_numpy())
        return noise, garch.volatility(returns.to_numpy())[window:] * weights, garch.mean_ @ weights

    def simulated(source: str | None, noise: Array, exposures: Array, mean: float) -> Array:
        if source:
            noise = noise_source(source, rng).fit(noise).sample(_DRAWS, rng=rng)
        blocks = np.split(exposures, range(_DAYS_AT_ONCE, len(exposures), _DAYS_AT_ONCE))
        return np.hstack([_risk_figures(block @ noise.T, *levels) for block in blocks]) - mean

    shared = fitted(template.likelihood)
    gaussian, student = map(fitted, ("gaussian", "student")) if len(weights) == 1 else [shared] * 2
    past_returns = sliding_window_view(returns.to_numpy()[:-1] @ weights, window)
    figures = [
        simulated("kernel", *shared),
        simulated("gaussian", *gaussian),
        simulated("student", *student),
        simulated(None, *shared),
        _risk_figures(past_returns, *levels),
    ]
    return np.stack(figures, axis=-1)


def _risk_figures(outcomes: Array, var_level: float, shortfall_level: float) -> Array:
    """(3, days) from (days, N) outcomes, in the order of `VarBacktest`'s fields."""
    return np.array(
        [
            value_at_risk(outcomes.T, var_level),
            expected_shortfall(outcomes.T, shortfall_level),
            value_at_risk(outcomes.T, shortfall_level),
        ]
    )
