"""Measure the constants of `correlation_scenarios`: ``python -m scripts.fit_scenarios``.

It prints them, for kfin/correlation/scenarios/constants.py. It sees no date after 2014, and only
half of us399's stocks: the benchmark scores the later dates of the other half.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares, minimize

import kfin
from kfin.checks import Array
from kfin.correlation.elliptope.level import mean_correlations
from kfin.correlation.elliptope.matrices import upper_entries
from kfin.correlation.scenarios.constants import BLEND, LEVEL_LAW, SCATTER, Blend, LevelLaw, Scatter
from kfin.correlation.scenarios.outlook import Outlook, level_of, log_odds, sharpe_surprise
from kfin.correlation.scenarios.sampling import simulate
from kfin.correlation.scenarios.structure import Structure, steadied

LAST_DAY, YEAR = "2014-12-31", 252
HISTORIES = (YEAR, 3 * YEAR, 12 * YEAR, 12 * YEAR)  # the most that a case may look back


class Case(NamedTuple):
    """Log returns of some stocks up to a day, and over the horizon that followed."""

    past: Array
    future: Array


def split_stocks() -> tuple[pd.DataFrame, pd.DataFrame]:
    """us399 in two halves: to fit on, and to score on. us20's stocks are not in the second."""
    prices, seen = kfin.load_dataset("us399"), kfin.load_dataset("us20").columns
    return prices.iloc[:, ::2], prices.iloc[:, 1::2].drop(columns=seen, errors="ignore")


def cases(count: int, horizons: tuple[int, ...], rng: np.random.Generator) -> Iterator[Case]:
    """Random days and stocks of us20 and us399. A third of the books are of related stocks."""
    panels = [kfin.load_dataset("us20"), split_stocks()[0]]
    panels = [np.diff(np.log(panel.loc[:LAST_DAY].to_numpy()), axis=0) for panel in panels]
    for index in range(count):
        returns, horizon = panels[index % 3 > 0], rng.choice(horizons)
        today = rng.integers(YEAR, len(returns) - horizon)
        order = rng.permutation(returns.shape[1])
        if index % 3 == 2:
            order = np.argsort(-np.corrcoef(returns[:YEAR].T)[order[0]])
        book = returns[max(0, today - rng.choice(HISTORIES)) : today + horizon, order[:30]]
        book = book[:, book[-horizon:].std(axis=0) > 0]
        yield Case(book[:-horizon], book[-horizon:])


def energy_score(draws: Array, truth: Array) -> float:
    """E|X - y| - E|X - X'| / 2, where |.| is the root mean square over pairs of assets."""
    entries = upper_entries(draws)
    misses = np.sqrt(np.mean((entries - upper_entries(truth)) ** 2, axis=1))
    spreads = np.sqrt(np.mean((entries - np.roll(entries, 1, axis=0)) ** 2, axis=1))
    return float(misses.mean() - spreads.mean() / 2)


def fit_level(chosen: list[Case]) -> LevelLaw:
    """Least squares on the log-odds. The spread is what a year's sampling noise leaves."""
    outlooks = [Outlook.of(case.past, YEAR) for case in chosen]
    years = np.array([len(case.future) / YEAR for case in chosen])
    seen = log_odds(np.array([level_of(case.future) for case in chosen]))
    profits = [np.expm1(case.future).mean(axis=1) for case in chosen]
    sharpes = [profit.mean() / profit.std() * np.sqrt(YEAR) for profit in profits]
    surprises = list(map(sharpe_surprise, sharpes, years))

    def errors(values: Array) -> Array:
        law = LevelLaw(*values)
        rows = zip(outlooks, years, surprises, strict=True)
        return seen - [outlook.expected(span, surprise, law) for outlook, span, surprise in rows]

    fit = least_squares(errors, LEVEL_LAW[:-1], bounds=(0, 10))
    return LevelLaw(*fit.x, np.sqrt(np.mean(fit.fun[years == 1] ** 2) - 3 / YEAR))


def fit_blend(chosen: list[Case]) -> Blend:
    """Least squares on the entries, with each case's level known."""
    steady = [steadied(case.past) for case in chosen]
    truths = [np.corrcoef(case.future.T) for case in chosen]

    def errors(logs: Array) -> Array:
        parts = []
        for past, truth in zip(steady, truths, strict=True):
            structure = Structure.of(past, YEAR, Blend(*np.exp(logs)))
            truth = truth * np.outer(structure.signs, structure.signs)
            expected = structure.matrices(structure.strengths(mean_correlations(truth)))
            parts.append(upper_entries(expected - truth) / len(truth))
        return np.concatenate(parts)

    highest = np.log(Blend(1, 20, 1, 1000, 1, 5000, 1))
    fit = least_squares(errors, np.log(BLEND), bounds=(-4, highest), diff_step=0.02, ftol=1e-4)
    return Blend(*np.exp(fit.x))


def fit_scatter(chosen: list[Case], blend: Blend) -> Scatter:
    """Match the size of the errors in each direction that one of the four constants disturbs."""
    structures = [Structure.of(steadied(case.past), YEAR, blend) for case in chosen]
    truths = [np.corrcoef(case.future.T) for case in chosen]

    def score(values: Array) -> float:
        rng, total = np.random.default_rng(0), 0.0
        for structure, truth in zip(structures, truths, strict=True):
            level = max(float(mean_correlations(truth)), 0)
            draws = simulate(structure, np.full(8, level), YEAR, rng, Scatter(*values), level)
            total += energy_score(draws, truth)
        return total / len(chosen)

    options = {"initial_tr_radius": 0.05, "final_tr_radius": 0.005}
    return Scatter(*minimize(score, SCATTER, method="COBYQA", bounds=[(0, 1)] * 4, options=options).x)


def main() -> None:
    rng = np.random.default_rng(0)
    law = fit_level(list(cases(2400, (21, 63, YEAR, YEAR), rng)))
    yearly = list(cases(240, (YEAR,), rng))
    blend = fit_blend(yearly)
    for constants in law, blend, fit_scatter(yearly[:120], blend):
        print({name: float(f"{value:.2g}") for name, value in constants._asdict().items()})


if __name__ == "__main__":
    main()
