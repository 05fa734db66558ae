"""Choose the scenarios to price next, by integrated variance reduction.

The scenario is taken whose price would cut the mean posterior variance of all of them most. The
cost grows as the square of their number, so a pool drawn by importance sampling stands for them.

A smooth fit can bridge a jump that lies in a gap between its points, and show no error there. So a
share of each batch explores instead, as in an ε-greedy rule: it fills the widest gaps.

References
----------
Cohn, Ghahramani and Jordan (1996), Active learning with statistical models.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from kfin.arrays import Array, Indices
from kfin.pricing.learning.error_model import ErrorModel
from kfin.rkhs.points import farthest_points

_POOL = 320  # candidates in one choice
_BY_DISTANCE = 1.5  # power of a squared radius in a row's chance: far ones hold most of the error
_GAP_CANDIDATES = 12  # random scenarios for each that explores, so that only common gaps count


class Proposal(NamedTuple):
    """Rows to price, best first, and the fall in mean square error that each should bring."""

    rows: Indices
    gains: Array


class Candidates(NamedTuple):
    """Some `rows`, their `weights` in the mean square error, and the error's `covariance`."""

    rows: Indices
    weights: Array
    covariance: Array

    @classmethod
    def draw(
        cls,
        model: ErrorModel,
        scenarios: Array,
        residuals: Array | None,
        weights: Array,
        rng: np.random.Generator,
    ) -> Self:
        """A pool of the (N, K) scenarios. `weights` say how much each matters; 0 if priced."""
        chances = weights * (1 + model.squared_radii(scenarios)) ** _BY_DISTANCE
        chances = np.minimum(1, _POOL * chances / (chances.sum() or 1))
        if len(weights) <= _POOL:
            chances = np.ceil(chances)
        rows = np.flatnonzero(rng.random(len(weights)) < chances)
        own = weights[rows] / chances[rows] / len(weights)
        return cls(rows, own, model.covariance(scenarios[rows], residuals))

    def propose(self, count: int) -> Proposal:
        r"""Choose rows by integrated variance reduction.

        Pricing row :math:`j` lowers the weighted variance by :math:`\sum_i w_i C_{ij}^2 / C_{jj}`.
        The best is taken, :math:`C` is conditioned on it, and so on: this is a pivoted Cholesky
        factorisation, and needs no prices in between.
        """
        count = min(count, len(self.rows))
        variances = self.covariance.diagonal().copy()
        shared = self.weights @ self.covariance**2
        factors = np.zeros((count, len(variances)))
        chosen = np.zeros(count, np.intp)
        gains = np.zeros(count)
        least = 1e-12 * variances.max(initial=1e-200)
        for step in range(count):
            scores = shared / np.maximum(variances, least)
            scores[chosen[:step]] = -np.inf
            best = chosen[step] = scores.argmax()
            gains[step] = scores[best]
            earlier = factors[:step]
            new = self.covariance[best] - earlier[:, best] @ earlier
            new /= np.sqrt(max(variances[best], least))
            factors[step] = new
            weighted = self.weights * new
            crossed = self.covariance @ weighted - (earlier @ weighted) @ earlier
            shared += new * (new * (weighted @ new) - 2 * crossed)
            variances -= new**2
        return Proposal(self.rows[chosen], np.minimum.accumulate(gains))


def space_filling(scenarios: Array, count: int, rng: np.random.Generator) -> Indices:
    """The rows to price first, when nothing is known of the function."""
    weights = np.ones(len(scenarios))
    return Candidates.draw(ErrorModel(scenarios), scenarios, None, weights, rng).propose(count).rows


def with_exploration(
    rows: Indices, share: float, model: ErrorModel, scenarios: Array, rng: np.random.Generator
) -> Indices:
    """`rows`, with the last `share` of them replaced by scenarios far from every priced point."""
    count = int(share * len(rows) + rng.random())  # rounded at random, as batches are small
    if not count:
        return rows
    pool = rng.integers(len(scenarios), size=_GAP_CANDIDATES * count)
    explored = pool[farthest_points(model.places(scenarios[pool]), model.priced, count)]
    return np.append(rows[: len(rows) - len(explored)], explored)


def share_out(proposals: Sequence[Proposal], count: int) -> list[Indices]:
    """The rows to take from each proposal: the `count` with the largest gains of all."""
    owners = np.repeat(np.arange(len(proposals)), [len(one.rows) for one in proposals])
    gains = np.concatenate([one.gains for one in proposals])
    best = np.argsort(-gains, kind="stable")[:count]
    taken = np.bincount(owners[best], minlength=len(proposals))
    return [one.rows[:size] for one, size in zip(proposals, taken, strict=True)]
