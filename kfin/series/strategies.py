"""Where a strategy's real performance falls among histories that might have been."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array, Seed, as_finite, check_count, check_number, match_columns
from kfin.parallel import map_jobs
from kfin.results import ShownAsTable
from kfin.series.maps import check_positive
from kfin.series.paths import PathModel

Strategy = Callable[[pd.DataFrame], Any]
_MEASURES = ["Sharpe ratio", "maximum drawdown"]
_VALUES_PER_JOB = 2**19


@dataclass(frozen=True, repr=False, eq=False)
class StrategyBenchmark(ShownAsTable):
    """The Sharpe ratio and maximum drawdown on the `real` history, and on each `simulated` one."""

    real: pd.Series
    simulated: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """The real figures, quantiles of the simulated ones, and the share that fall below."""
        quantiles = self.simulated.quantile([0.05, 0.5, 0.95]).set_axis(["5%", "median", "95%"])
        below = (self.simulated.lt(self.real).mean() + self.simulated.le(self.real).mean()) / 2
        return pd.concat(
            [self.real.rename("real"), quantiles.T, below.rename("share below")], axis=1
        )


def benchmark_strategy(
    model: PathModel,
    strategy: Strategy,
    n_paths: int = 500,
    *,
    cost: float = 0.0,
    steps_per_year: float = 252,
    rng: Seed = None,
    n_jobs: int | None = 1,
) -> StrategyBenchmark:
    """Run a strategy on the model's history and on resampled histories with the same dates.

    Parameters
    ----------
    model : fitted PathModel
    strategy : callable
        From a (T, D) DataFrame of prices to (T, D) fractions of wealth, each row held from its
        close to the next. NaN is no position. One whose past positions are seen to change when
        later prices are withheld is refused.
    cost : float
        The fraction of each traded amount that is lost.
    steps_per_year : float
        To annualise the Sharpe ratio, which takes cash to earn nothing.
    """
    n_paths, cost = check_count(n_paths, "n_paths"), check_number(cost, "cost", 0, 1)
    steps_per_year = check_number(steps_per_year, "steps_per_year", 0, strict=True)
    if not hasattr(model, "prices_") or not callable(strategy):
        raise ValueError("Pass a fitted PathModel as model and a function of prices as strategy.")
    history = model.prices_
    check_positive(history)
    _check_causal(strategy, history)
    score = partial(_performance, strategy, cost, steps_per_year)
    per_job = int(np.clip(_VALUES_PER_JOB // history.size, 1, 50))
    sizes = np.diff([*range(0, n_paths, per_job), n_paths])
    seeds = np.random.default_rng(rng).integers(2**63, size=len(sizes))
    jobs = list(zip(sizes, seeds, strict=True))
    scores = map_jobs(partial(_score_resampled, model, score), jobs, n_jobs, "histories")
    simulated = pd.DataFrame(np.concatenate(scores), columns=_MEASURES)
    return StrategyBenchmark(pd.Series(score(history), _MEASURES), simulated)


def _positions(strategy: Strategy, prices: pd.DataFrame) -> Array:
    name = "The strategy's result"
    held = match_columns(strategy(prices.copy()), list(prices), name)
    is_redated = isinstance(held, pd.DataFrame) and not held.index.equals(prices.index)
    if np.shape(held) != prices.shape or is_redated:
        raise ValueError(
            f"{name} has shape {np.shape(held)}; return {prices.shape}: "
            "a position for each of the dates and assets of its prices."
        )
    return as_finite(np.where(pd.isna(np.asarray(held)), 0.0, held), name)


def _check_causal(strategy: Strategy, history: pd.DataFrame) -> None:
    positions = _positions(strategy, history)
    for end in np.linspace(len(history) // 2, len(history) - 1, 8, dtype=int):
        if not np.allclose(_positions(strategy, history.iloc[:end]), positions[:end]):
            raise ValueError(
                f"strategy looks ahead: its positions up to {history.index[end - 1]} change when "
                "later prices are withheld. Compute each row from its own and earlier dates."
            )


def _performance(
    strategy: Strategy, cost: float, steps_per_year: float, prices: pd.DataFrame
) -> tuple[float, float]:
    held, values = _positions(strategy, prices)[:-1], prices.to_numpy()
    check_positive(prices)
    growth = values[1:] / values[:-1]
    gross = (held * (growth - 1)).sum(axis=1)
    solvent = np.where(gross > -1, 1 + gross, np.inf)
    drifted = np.vstack([np.zeros(held.shape[1]), (held * growth / solvent[:, None])[:-1]])
    returns = np.maximum(gross - cost * np.abs(held - drifted).sum(axis=1), -1)
    wealth = np.cumprod(np.r_[1, 1 + returns])
    spread = returns.std(ddof=1)
    sharpe = returns.mean() / spread * np.sqrt(steps_per_year) if spread > 0 else 0.0
    return sharpe, (1 - wealth / np.maximum.accumulate(wealth)).max()


def _score_resampled(model: PathModel, score: Strategy, job: tuple[int, int]) -> Array:
    dates, assets = model.prices_.axes
    paths = model.resample(job[0], rng=job[1])
    return np.array([score(pd.DataFrame(path, dates, assets)) for path in paths])
