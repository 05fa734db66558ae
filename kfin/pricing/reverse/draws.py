"""Sample the scenarios' normal distribution given the book's value, by subset simulation.

Normal draws are kept within a band around the target, which is halved in stages. After each stage
they are resampled, and moved by preconditioned Crank-Nicolson steps, which keep them normal.

References
----------
Au and Beck (2001), Estimation of small failure probabilities in high dimensions by subset
simulation.
"""

from collections.abc import Callable

import numpy as np

from kfin.arrays import Array, Mask
from kfin.checks import ConvergenceError
from kfin.pricing.reverse.form import broyden
from kfin.pricing.reverse.response import Goal, Response
from kfin.pricing.reverse.search import Search
from kfin.pricing.reverse.space import length

_PARTICLES = 2_000  # at least: enough to weigh a region that has 1% of the probability
_MOVES = 12  # of each draw, at each stage
_THIN = 0.1  # the change in log density across the last band


def draw_points(search: Search, goals: Goal, n: int, rng: np.random.Generator) -> Array:
    """(n, R) normal points given one target's value, or given at least that loss past a jump."""
    real = search.real
    metamodel = search.metamodel
    (target,) = goals.targets
    points, (values,) = search.closest(goals)
    if not goals.meets(values):
        target, nearest = np.array([target, values]).squeeze() * real.scale
        raise ValueError(f"target is {target}, out of reach; the nearest value is {nearest}.")
    if goals.margin(values) > 3 * real.tolerance.max() and not goals.meets(real.centre):
        return _past_jump(real, search.ways(goals)[0], goals.rows(0), n, rng)
    if metamodel.adaptive:  # the fit is known to be right only at the design point
        metamodel.refit(_near_level(metamodel.fit, target, 0, rng)[: 10 + 2 * points.size])
    return _onto_target(real, metamodel.fit, _near_level(metamodel.fit, target, n, rng), target, n)


class _Chains:
    """Markov chains, whose step is tuned to have about a third of its moves accepted."""

    def __init__(self, response: Response, rng: np.random.Generator) -> None:
        self.response = response
        self.rng = rng
        self.step = 0.5

    def move(self, points: Array, accepts: Callable[[Array], Mask], count: int) -> None:
        """In place, `count` times, to points whose values `accepts` takes."""
        for _ in range(count):
            trial = self.rng.normal(np.sqrt(1 - self.step**2) * points, self.step)
            moved = self.response.allows(trial)
            if moved.any():
                rows = self.response.space.scenarios(trial[moved])
                moved[moved.copy()] = accepts(self.response.at(rows))
            points[moved] = trial[moved]
            self.step = min(1, self.step * np.exp(moved.mean() - 1 / 3))


def _near_level(fit: Response, target: Array, n: int, rng: np.random.Generator) -> Array:
    """At least 2n normal points, given that the fit's values are close to `target`."""
    chains = _Chains(fit, rng)
    points = fit.space.confine(rng.normal(size=(max(_PARTICLES, 2 * n), len(fit.space.start))))
    for _ in range(_PARTICLES // _MOVES):
        misses = length(fit.at(fit.space.scenarios(points)) - target)
        band = np.median(misses)
        points = points[rng.choice(np.flatnonzero(misses <= band), len(points))]
        chains.move(points, lambda values, band=band: length(values - target) <= band, _MOVES)  # type: ignore[misc]
        gradient = np.median(length(fit.gradients(points[:100])).min(axis=1))
        if band * (1 + np.median(length(points))) <= _THIN * gradient:
            break
    return points


def _onto_target(real: Response, fit: Response, points: Array, target: Array, n: int) -> Array:
    """The first n of the points that can be moved onto the pricer's `target`."""
    on_target = points[:0]
    while len(on_target) < n:
        batch, points = np.split(points, [n - len(on_target)])
        if not len(batch):
            raise ConvergenceError("Sampling", 1 - len(on_target) / n, "Try a nearer target.")
        ends, is_on = broyden(
            lambda x, _: real.values(x) - target, batch, fit.gradients(batch), real.tolerance
        )
        on_target = np.vstack([on_target, ends[is_on & real.allows(ends)]])
    return on_target


def _past_jump(real: Response, ways: Array, goal: Goal, n: int, rng: np.random.Generator) -> Array:
    """Normal points given that they meet `goal`, by Markov chains.

    They start from the design points `ways`, in proportion to FORM's probability for each.
    """
    weights = np.exp((length(ways[0]) ** 2 - length(ways) ** 2) / 2) / (1 + length(ways))
    points = rng.choice(ways, n, p=weights / weights.sum())
    _Chains(real, rng).move(points, goal.meets, 3 * _MOVES)
    return points
