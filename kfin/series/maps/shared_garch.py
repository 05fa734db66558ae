"""One GARCH for a whole market, in which every asset learns from the others."""

from typing import Annotated

import numpy as np
import pandas as pd

from kfin.checks import Array
from kfin.compiled import compiled
from kfin.rkhs.scaling import Scaling
from kfin.series.maps.base import VarianceMap
from kfin.series.maps.garch import VOLATILITY_CEILING
from kfin.series.maps.likelihood import TAILS, USUAL_TAIL, estimate, first_variance, student_misfit
from kfin.storage import storable

_TERMS = ("own rises", "own falls", "market rises", "market falls", "beta", "slow")
_CARRY = np.array([0.5, 0.5, 0.5, 0.5, 1, 1])  # each term's share in the persistence
_HIGHEST_PERSISTENCE = 0.99
_SLOW_RATE = 1 / 126  # the slow variance remembers half a year of days
# The prior: the estimates for 20 US stocks before 2010, and how far another market may be.
_USUAL = np.array([0.03, 0.065, 0.0, 0.11, 0.855, 0.02])
_DOUBT = np.array([0.06, 0.06, 0.06, 0.06, 0.06, 0.03])


@compiled(fastmath={"reassoc", "contract"})
def _recurse(
    values: Array, inverse: bool, mean: Array, scale: Array, terms: Array, start: Array
) -> tuple[Array, Array, Array]:
    """The state is (2, D): each asset's variance and slow variance, over the sample's."""
    n_paths, steps, n_assets = values.shape
    own_rises, own_falls, market_rises, market_falls, beta, slow = terms
    floor = 1 - (own_rises + own_falls + market_rises + market_falls) / 2 - beta - slow
    out, variances, state = np.empty_like(values), np.empty((steps, n_assets)), start.copy()
    fast, level = state[0], state[1]
    for path in range(n_paths):
        for d in range(n_assets):
            fast[d], level[d] = start[0, d], start[1, d]
        for step in range(steps):
            given, image = values[path, step], out[path, step]
            if inverse:
                for d in range(n_assets):
                    image[d] = mean[d] + scale[d] * np.sqrt(fast[d]) * given[d]
            else:
                for d in range(n_assets):
                    variances[step, d] = scale[d] ** 2 * fast[d]
                    image[d] = (given[d] - mean[d]) / np.sqrt(variances[step, d])
            noise, market = given if inverse else image, 0.0
            for d in range(n_assets):
                market += (market_falls if noise[d] < 0 else market_rises) * noise[d] ** 2
            for d in range(n_assets):
                level[d] += _SLOW_RATE * (fast[d] * noise[d] ** 2 - level[d])
                own = (own_falls if noise[d] < 0 else own_rises) * noise[d] ** 2
                variance = floor + slow * level[d] + fast[d] * (beta + own + market / n_assets)
                fast[d] = min(variance, VOLATILITY_CEILING**2)
    return out, variances, state


@storable()
class SharedGarch(VarianceMap):
    r""":math:`Z^k = (X^k - \mu) / \sigma^k`, with one set of parameters for (T, D) returns.

    .. math::

        (\sigma_d^{k+1})^2 = \omega_d + \lambda\, v_d^k + (\sigma_d^k)^2 \Big(\beta
        + \alpha_\pm (Z_d^k)^2 + \frac1D \sum_e \delta_\pm (Z_e^k)^2\Big)

    It is a GJR-GARCH (:math:`\alpha_\pm` differs between rises and falls) with two more terms: the
    shocks of the whole market, and the asset's slow variance :math:`v`, an exponential mean over
    126 rows. :math:`\omega_d` makes the long-run variance the sample's, and the persistence is at
    most 0.99. A weak prior steadies the estimates where assets and dates are few.

    Examples
    --------
    >>> returns = 0.01 * np.random.default_rng(0).standard_t(5, (500, 4))
    >>> SharedGarch().fit(returns).volatility(returns)[-1].round(2)
    array([0.01, 0.01, 0.01, 0.01])
    """

    scaling_: Scaling
    terms_: Annotated[Array, "6"]
    initial_variance_: Annotated[Array, "D"]

    def _parameters(self) -> dict[str, Array | float]:
        shared = dict(zip(_TERMS, self.terms_, strict=True), persistence=_CARRY @ self.terms_)
        return {"mu": self.scaling_.mean, "long-run sigma": self.scaling_.scale, **shared}

    def _fit(self, series: pd.DataFrame) -> None:
        values = np.array(series, order="C")
        self.scaling_ = Scaling.of(values)
        standard = self.scaling_.standardise(values)
        # Halfway to the sample's, since an asset may open with a stretch of no moves.
        self.initial_variance_ = (1 + first_variance(standard)) / 2
        zeros, start = np.zeros(series.shape[1]), self._start()

        def misfit(trial: Array) -> float:
            terms = trial[:-1] / max(1, _CARRY @ trial[:-1])  # a line search may overshoot
            noise, variances, _ = _recurse(standard[None], False, zeros, zeros + 1, terms, start)
            surprise = np.sum(((terms - _USUAL) / _DOUBT) ** 2) / 2
            return student_misfit(noise[0], variances, trial[-1]).mean() + surprise / values.size

        self.terms_ = estimate(
            lambda trials: list(map(misfit, trials)),
            [[*_USUAL, USUAL_TAIL], [0.05, 0.05, 0.03, 0.03, 0.8, 0.05, USUAL_TAIL]],
            [(0, 1)] * len(_TERMS) + [TAILS],
            "The shared GARCH fit",
            ([*_CARRY, 0], _HIGHEST_PERSISTENCE),
        )[:-1]

    def _start(self) -> Array:
        return np.stack([self.initial_variance_, np.ones_like(self.initial_variance_)])

    def _run(self, values: Array, inverse: bool, start: Array) -> tuple[Array, Array, Array]:
        mean, scale = self.scaling_.mean, self.scaling_.scale
        return _recurse(values, inverse, mean, scale, self.terms_, start)
