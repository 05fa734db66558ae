"""Many scenarios with one loss, each way in proportion to how likely it is."""

import numpy as np

from kfin.arrays import Array
from kfin.checks import ConvergenceError
from kfin.pricing.reverse.at_least import Goal
from kfin.pricing.reverse.level_sets import LevelSets, least_move
from kfin.pricing.reverse.space import length

_PARTICLES = 2_000  # at least: enough to weigh a way that has 1% of the chance
_STAGES, _MOVES = 200, 8  # narrowings of the band at most, and moves of each particle after each
_RISES = np.geomspace(1e-3, 3, 30)  # the narrowings tried, against the median miss
_KEPT = 0.7  # the share of the particles that a narrowing leaves effective
_FIRST_STEP, _ACCEPTED = 0.5, 0.3  # the step is tuned to have this share of its moves accepted
_NARROW, _MEASURED = 0.1, 100  # the change in log density across the last band, seen on so many
_LANDING_STEPS = 40
_CHAIN_STEPS = 40  # real prices for each draw past a jump


def _proposals(points: Array, step: float, rng: np.random.Generator) -> Array:
    """Crank-Nicolson steps, which leave the normal law unchanged."""
    return np.sqrt(1 - step**2) * points + step * rng.standard_normal(points.shape)


def _tuned(step: float, accepted: np.ndarray) -> float:
    return min(1.0, step * np.exp(accepted.mean() - _ACCEPTED))


def _near_level(sets: LevelSets, target: Array, count: int, rng: np.random.Generator) -> Array:
    """Sequential Monte Carlo: a band around the level set narrows in stages."""

    def misses(points: Array) -> Array:
        allowed = sets.space.allows(points) & (length(points) <= sets.radius)
        return np.where(allowed, length(sets.values(points) - target) ** 2, 1e100)

    noise = rng.standard_normal((count, len(sets.space.start)))
    points = sets.space.project(noise, sets.radius * (1 - 1e-9))
    miss, sharpness, step = misses(points), 0.0, _FIRST_STEP
    for _ in range(_STAGES):
        rises = _RISES / (np.median(miss) + 1e-12)
        weights = np.exp(-np.outer(rises, miss - miss.min()))
        effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
        chosen = max(int(np.sum(effective >= _KEPT * count)) - 1, 0)
        sharpness += rises[chosen]
        shares = np.cumsum(weights[chosen]) / weights[chosen].sum()
        parents = np.searchsorted(shares[:-1], (np.arange(count) + rng.random()) / count)
        points, miss = points[parents], miss[parents]
        for _ in range(_MOVES):
            trial_miss = misses(trial := _proposals(points, step, rng))
            accepted = rng.exponential(size=count) > sharpness * (trial_miss - miss)
            points[accepted], miss[accepted] = trial[accepted], trial_miss[accepted]
            step = _tuned(step, accepted)
        some = sets.begin(points[:_MEASURED], target[None])
        gaps = length(least_move(some.slopes, some.values - target))
        if np.median(gaps) * (1 + np.median(length(points))) < _NARROW:
            break
    return rng.permutation(points)


def draw_on_level(
    rough: LevelSets, exact: LevelSets, target: Array, n: int, rng: np.random.Generator
) -> Array:
    """Normal points given their value: drawn on `rough`, then landed on `exact`."""
    points = _near_level(rough, target, max(_PARTICLES, 2 * n), rng)
    landed = points[:0]
    while len(landed) < n:
        batch, points = np.split(points, [n - len(landed)])
        if not len(batch):
            raise ConvergenceError("Sampling", 1 - len(landed) / n, "Try a nearer target.")
        slopes = rough.slopes(batch, rough.values(batch))
        trials = exact.begin(batch, np.tile(target, (len(batch), 1)), slopes)
        landed = np.vstack(
            [landed, trials.points[exact.reached(exact.land(trials, _LANDING_STEPS))]]
        )
    return landed


def draw_past_jump(
    exact: LevelSets, ways: Array, goal: Goal, n: int, rng: np.random.Generator
) -> Array:
    """Normal points given that they meet `goal`, by Markov chains that start from its `ways`."""
    weights = np.exp((length(ways[0]) ** 2 - length(ways) ** 2) / 2) / (1 + length(ways))
    points, step = rng.choice(ways, n, p=weights / weights.sum()), _FIRST_STEP
    for _ in range(_CHAIN_STEPS):
        trial = _proposals(points, step, rng)
        accepted = exact.space.allows(trial) & (length(trial) <= exact.radius)
        if accepted.any():
            accepted[accepted.copy()] = goal.meets(exact.values(trial[accepted]))
        points[accepted], step = trial[accepted], _tuned(step, accepted)
    return points
