"""A rolling out-of-sample backtest of one-day value at risk and expected shortfall."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from kfin.checks import Array, Seed, check_count, check_number
from kfin.finance.tail import expected_shortfall, value_at_risk
from kfin.parallel import map_jobs, one_blas_thread
from kfin.results import ShownAsTable
from kfin.rkhs.points import normal_points
from kfin.series import coverage
from kfin.series.common_volatility import CommonVolatility
from kfin.series.garch import MIN_RETURNS, Garch
from kfin.series.inputs import as_weights
from kfin.series.maps import SimpleReturns, as_history
from kfin.series.noise import noise_source

REFERENCE = "filtered historical"
_DRAWS = 2**14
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
    """Forecast each day's risk from earlier days alone, by several methods.

    Four methods filter simple returns with GARCH and differ in their noise: the kernel generator,
    Gaussian, Student t, and the historical noise itself. The fifth is plain historical simulation.
    With several assets, two more, marked "+ common", add the `CommonVolatility` map.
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
    results, realised = map_jobs(forecast, jobs, n_jobs, "backtest"), portfolio.iloc[window:]
    figures = np.concatenate([np.stack(list(span.values()), axis=-1) for span in results], axis=1)
    var, shortfall, threshold = (pd.DataFrame(x, realised.index, list(results[0])) for x in figures)
    return VarBacktest(realised, var, shortfall, threshold, *levels)


class _Filtered(NamedTuple):
    """The portfolio's return on a forecast day is ``mean[day] + exposures[day] @ noise``."""

    noise: Array  # (window + days, D); only the first window is known
    exposures: Array  # (days, D)
    mean: Array  # (days,)


def _by_garch(garch: Garch, returns: pd.DataFrame, weights: Array, window: int) -> _Filtered:
    values = returns.to_numpy()
    exposures = garch.fit(returns.iloc[:window]).volatility(values)[window:] * weights
    return _Filtered(
        garch.forward(values), exposures, np.full(len(exposures), garch.mean_ @ weights)
    )


def _by_common_volatility(first: _Filtered, window: int) -> _Filtered:
    common = CommonVolatility().fit(first.noise[:window])
    sigma = common.garch_.volatility(first.noise @ common.weights_)[window:, 0]
    beta = first.exposures @ common.loadings_
    exposures = first.exposures + np.outer((sigma - 1) * beta, common.weights_)
    return _Filtered(
        common.forward(first.noise), exposures, first.mean + beta * common.garch_.mean_
    )


def _draws(source: str, noise: Array, rng: np.random.Generator) -> Array:
    if source == "bootstrap":
        return noise
    generator = noise_source(source, rng).fit(noise)
    if source == "kernel":  # Sobol points: a span's days share their draws, and so their error
        return generator.transform(normal_points(_DRAWS, generator.latent_dim_, rng))
    return generator.sample(_DRAWS, rng=rng)


@one_blas_thread
def _forecast_span(
    weights: Array,
    template: Garch,
    window: int,
    levels: tuple[float, float],
    job: tuple[pd.DataFrame, int],
) -> dict[str, Array]:
    """By method, (3, days) risk figures for the days that follow the first `window` returns."""
    returns, rng = job[0], np.random.default_rng(job[1])

    @cache
    def filtered(likelihood: str) -> _Filtered:
        garch = Garch(template.p, template.q, asymmetric=template.asymmetric, likelihood=likelihood)
        return _by_garch(garch, returns, weights, window)

    def simulated(source: str, model: _Filtered) -> Array:
        draws, days = _draws(source, model.noise[:window], rng), len(model.mean)
        blocks = np.split(model.exposures, range(_DAYS_AT_ONCE, days, _DAYS_AT_ONCE))
        return np.hstack([_risk_figures(block @ draws.T, *levels) for block in blocks]) - model.mean

    shared, is_single = filtered(template.likelihood), len(weights) == 1
    past_returns = sliding_window_view(returns.to_numpy()[:-1] @ weights, window)
    figures = {
        "kernel": simulated("kernel", shared),
        "Gaussian GARCH": simulated("gaussian", filtered("gaussian") if is_single else shared),
        "Student t GARCH": simulated("student", filtered("student") if is_single else shared),
        REFERENCE: simulated("bootstrap", shared),
        "historical": _risk_figures(past_returns, *levels),
    }
    if not is_single:
        common = _by_common_volatility(shared, window)
        figures["kernel + common"] = simulated("kernel", common)
        figures["filtered + common"] = simulated("bootstrap", common)
    return figures


def _risk_figures(outcomes: Array, var_level: float, shortfall_level: float) -> Array:
    """(3, days) from (days, N) outcomes, in the order of `VarBacktest`'s fields."""
    return np.array(
        [
            value_at_risk(outcomes.T, var_level),
            expected_shortfall(outcomes.T, shortfall_level),
            value_at_risk(outcomes.T, shortfall_level),
        ]
    )
