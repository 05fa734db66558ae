"""A book's value over a `ScenarioSpace`: from the real pricer, or from a kernel surrogate of it."""

import numpy as np

from kfin.checks import Array
from kfin.pricing.calls import Pricer
from kfin.pricing.paid import call_pricer
from kfin.pricing.scenario_space import ScenarioSpace
from kfin.rkhs.regression import KernelRegressor
from kfin.storage import storable

_BUMPED_VALUES = 2**22  # per batch of scenarios


class PricerSurface:
    """The real pricer, with forward differences of `bump` standard deviations. It counts calls."""

    def __init__(self, pricer: Pricer, space: ScenarioSpace, bump: float, n_jobs: int) -> None:
        self.pricer, self.space, self.bump, self.n_jobs = pricer, space, bump, n_jobs
        self.n_calls = 0

    def prices(self, scenarios: Array) -> Array:
        """(B, P) prices."""
        self.n_calls += len(scenarios)
        return call_pricer(self.pricer, scenarios, self.n_jobs).reshape(len(scenarios), -1)

    def deltas(self, scenarios: Array, prices: Array | None = None) -> Array:
        """(B, P, D) derivatives, zero in the constant columns."""
        prices = self.prices(scenarios) if prices is None else prices
        space, width = self.space, scenarios.shape[1]
        columns = np.flatnonzero(space.scale)
        steps = self.bump * space.scale
        # Bump towards the wider side: the pricer may not be defined past a bound.
        steps = np.where(
            space.high - scenarios >= np.minimum(steps, scenarios - space.low), steps, -steps
        )
        deltas = np.zeros((*prices.shape, width))
        batch = max(1, _BUMPED_VALUES // width**2)
        for start in range(0, len(scenarios), batch):
            rows = slice(start, start + batch)
            bumped = scenarios[rows, None] + steps[rows, None] * np.eye(width)[columns]
            moved = self.prices(bumped.reshape(-1, width)).reshape(*bumped.shape[:2], -1)
            changes = (moved - prices[rows, None]).transpose(0, 2, 1)
            deltas[rows, :, columns] = changes / steps[rows, None, columns]
        return deltas

    def noise(self, point: Array) -> Array:
        """(P,) scatter of the prices about a cubic, on the shortest line along which they vary.

        Rounded and simulated prices cannot be matched more finely than this.
        """
        positions = np.sqrt(np.arange(12) / 11)
        direction = (self.space.start - point) / np.linalg.norm(self.space.start - point)
        for span in (1e-4, 1e-2, 1e-1, 0.5):
            prices = self.prices(
                self.space.scenarios(point + span * positions[:, None] * direction)
            )
            if len(np.unique(prices, axis=0)) > len(prices) / 2:
                basis = np.vander(positions, 4)
                prices -= prices[0]
                return (prices - basis @ np.linalg.lstsq(basis, prices)[0]).std(axis=0, ddof=4)
        return np.zeros(prices.shape[1])


@storable()
class KernelSurface:
    """A `KernelRegressor` on the columns that vary, or on ``scenarios @ features`` if given."""

    def __init__(self, scenarios: Array, prices: Array, features: Array | None = None) -> None:
        varying = np.eye(scenarios.shape[1])[:, np.ptp(scenarios, axis=0) > 0]
        self.features = varying if features is None else features
        self.regressor = KernelRegressor().fit(scenarios @ self.features, prices)

    def prices(self, scenarios: Array) -> Array:
        """(B, P) prices."""
        return self.regressor.predict(scenarios @ self.features).reshape(len(scenarios), -1)

    def deltas(self, scenarios: Array, prices: Array | None = None) -> Array:
        """(B, P, D) derivatives."""
        gradient = self.regressor.gradient(scenarios @ self.features)
        return gradient.reshape(len(scenarios), -1, self.features.shape[1]) @ self.features.T

    def errors(self, scenarios: Array) -> Array:
        """(B, P) estimated standard errors of `prices`."""
        _, errors = self.regressor.predict(scenarios @ self.features, return_std=True)
        return errors.reshape(len(scenarios), -1)
