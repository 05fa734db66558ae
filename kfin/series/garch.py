"""The GARCH map: returns divided by their conditional volatility."""

import warnings
from itertools import product
from typing import Any

import numba
import numpy as np
import pandas as pd

from kfin.checks import Array, ConvergenceError, check_choice, check_count
from kfin.series.maps import CheckedMap, labelled_like, standardised
from kfin.storage import storable

MIN_RETURNS = 100
_HIGHEST_PERSISTENCE = 0.999
_LONG_RUN_FACTOR = 2.0  # how far the long-run variance may be from the sample's
_BLENDS = np.geomspace(1e-4, 1, 60)  # shares of a constant variance, tried in turn
_VOLATILITY_CEILING = 10.0  # in sample standard deviations
_ARCH_DISTRIBUTIONS = {"gaussian": "normal", "student": "t"}


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _recurse(
    values: Array, inverse: bool, mean: Array, omega: Array, lags: Array, ceiling: Array,
    start: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Run (n, steps, D) values through the map or its inverse.

    Also returns the last path's (steps, D) variances and its end state.
    `lags` is (3, L, D): alpha, gamma and beta. Row i of the (L, D) state is what is already known
    of the variance i + 1 steps ahead, above omega.
    """
    n_paths, steps, n_assets = values.shape
    out = np.empty_like(values)
    variances = np.empty((steps, n_assets))
    depth = len(start)
    state = start.copy()
    for path in range(n_paths):
        state[:] = start
        for step in range(steps):
            for d in range(n_assets):
                variance = min(omega[d] + state[0, d], ceiling[d])
                variances[step, d] = variance
                if inverse:
                    shock = np.sqrt(variance) * values[path, step, d]
                    out[path, step, d] = mean[d] + shock
                else:
                    shock = values[path, step, d] - mean[d]
                    out[path, step, d] = shock / np.sqrt(variance)
                for i in range(depth):
                    reaction = lags[0, i, d] + lags[1, i, d] * (shock < 0)
                    later = state[i + 1, d] if i + 1 < depth else 0.0
                    state[i, d] = later + reaction * shock * shock + lags[2, i, d] * variance
    return out, variances, state


@storable()
class Garch(CheckedMap):
    r""":math:`Z^k = (X^k - \mu) / \sigma^k`, with a GARCH(p, q) variance for each asset.

    .. math::

        (\sigma^k)^2 = \omega + \sum_{i=1}^p (\alpha_i + \gamma_i 1_{X^{k-i} < \mu})
        (X^{k-i} - \mu)^2 + \sum_{i=1}^q \beta_i (\sigma^{k-i})^2

    The ``arch`` package estimates the parameters, which are reported in the units of the series.
    Two bounds keep paths from exploding. Estimates at the edge of stationarity are moved towards a
    constant variance until, under the historical noise, the persistence is at most 0.999 and the
    long-run variance within a factor of two of the sample's. And volatility stops at 10 sample
    standard deviations, or at the largest move in the history if that is more.

    Parameters
    ----------
    p, q : int
        Lags of the squared shock and of the variance.
    asymmetric : bool
        Estimate the GJR terms :math:`\gamma_i`, with which falls raise volatility more than rises.
    likelihood : {"student", "gaussian"}
        What the estimates maximise; the noise that is generated does not have to follow it. Under
        Student's, one jump cannot sway the fit. It has no maximum for a price that stands still
        for long, so an asset with over a tenth of its returns tied gets the Gaussian one.

    Examples
    --------
    >>> returns = 0.01 * np.random.default_rng(0).standard_t(5, (500, 2))
    >>> garch = Garch(1, 1).fit(returns)
    >>> np.allclose(garch.inverse(garch.forward(returns), past=returns[:0]), returns)
    True
    """

    _min_rows = MIN_RETURNS

    def __init__(
        self, p: int = 1, q: int = 1, *, asymmetric: bool = False, likelihood: str = "student"
    ) -> None:
        self.p, self.q = check_count(p, "p"), check_count(q, "q", minimum=0)
        self.asymmetric = bool(asymmetric)
        self.likelihood = check_choice(likelihood, "likelihood", _ARCH_DISTRIBUTIONS)

    def parameters(self) -> pd.DataFrame:
        """The estimates and the persistence, one row per asset."""
        table = {"mu": self.mean_, "omega": self.omega_}
        orders = {"alpha": self.p, "gamma": self.p * self.asymmetric, "beta": self.q}
        for (name, order), lags in zip(orders.items(), self.lags_, strict=True):
            table |= {f"{name}[{i + 1}]": lags[i] for i in range(order)}
        table["persistence"] = _lag_weights(self.lags_).sum(axis=0)
        return pd.DataFrame(table, index=self.assets_)

    def volatility(self, series: Any) -> Any:
        r""":math:`\sigma^k` on each date of a (T, D) series, known from the dates before it."""
        table = self._table(self._matched(series, "series"), "series", 0)
        sigma = np.sqrt(self._filter(np.array(table, order="C"))[1])
        return labelled_like(series, sigma, table)

    def _fit(self, series: pd.DataFrame) -> None:
        standard, centre, scale = standardised(series)
        fits = [self._estimate(column.to_numpy(), asset) for asset, column in standard.items()]
        mean, omega, lags, initial = (np.stack(part, axis=-1) for part in zip(*fits, strict=True))
        self.mean_, self.initial_variance_ = centre + scale * mean, scale**2 * initial
        largest_move = np.abs(standard.to_numpy()).max(axis=0)
        self.ceiling_ = (scale * np.maximum(_VOLATILITY_CEILING, largest_move)) ** 2

        values, blend = np.array(series, order="C"), np.zeros(len(scale))
        for stronger in _BLENDS:
            self.lags_ = (1 - blend) * lags
            self.omega_ = ((1 - blend) * omega + blend) * scale**2
            if (stable := self._is_stable(values)).all():
                break
            blend[~stable] = stronger

    def _is_stable(self, series: Array) -> Any:
        """By asset: whether the variance settles near the sample's, under the historical noise."""
        noise = self._forward(series)
        squares, falls = (noise**2).mean(axis=0), (np.minimum(noise, 0) ** 2).mean(axis=0)
        persistence = np.maximum(
            _lag_weights(self.lags_).sum(axis=0),
            _lag_weights(self.lags_, squares, falls).sum(axis=0),
        )
        decay = np.maximum(1 - persistence, 1e-12)
        long_run = self.omega_ * squares / decay / series.var(axis=0)
        is_near = (long_run <= _LONG_RUN_FACTOR) & (long_run >= 1 / _LONG_RUN_FACTOR)
        return (persistence <= _HIGHEST_PERSISTENCE) & is_near

    def _estimate(self, returns: Array, asset: Any) -> tuple[float, float, Array, float]:
        """Mean, omega, (3, L) lag coefficients and pre-sample variance of a standardised series."""
        p, o, q = self.p, self.p * self.asymmetric, self.q
        with warnings.catch_warnings():  # arch changes the global filters
            from arch import arch_model

            warnings.simplefilter("ignore")
            is_stale = np.unique(returns, return_counts=True)[1].max() > 0.1 * len(returns)
            law: Any = _ARCH_DISTRIBUTIONS["gaussian" if is_stale else self.likelihood]
            model = arch_model(returns, p=p, o=o, q=q, dist=law, rescale=False)
            shape = [8.0] * model.distribution.num_params
            restarts = [
                np.array([0, 0.95 - beta, *[0.05 / p] * p, *[0] * o, *np.full(q, beta) / q, *shape])
                for beta in ((0.9, 0.5) if q else (0.0,))
            ]
            # The tight tolerance makes estimates repeatable, but can fail on a constraint.
            for tol, start in product((1e-9, 1e-6, 1e-4), (None, *restarts)):
                fit = model.fit(disp="off", show_warning=False, starting_values=start, tol=tol)
                # A solver that stalls can report success far below a constant variance's fit.
                constant_fit = -0.5 * len(returns) * (1 + np.log(2 * np.pi))
                if fit.convergence_flag == 0 and fit.loglikelihood > 1.02 * constant_fit:
                    break
            else:
                raise ConvergenceError(
                    f"The GARCH fit of asset {asset!r}",
                    float(np.linalg.norm(fit.optimization_result.jac)),
                    "Look for stale prices or unadjusted splits, or use lower orders.",
                )
        estimates = np.asarray(fit.params)
        alpha, gamma, beta = np.split(estimates[2 : 2 + p + o + q], [p, p + o])
        lags = np.zeros((3, max(p, q)))
        lags[0, :p], lags[2, :q] = np.maximum(alpha, 0), np.maximum(beta, 0)
        lags[1, :o] = np.maximum(gamma, -lags[0, :o])
        return estimates[0], estimates[1], lags, float(model.volatility.backcast(returns))

    def _run(self, values: Array, inverse: bool, start: Array) -> tuple[Array, Array, Array]:
        return _recurse(values, inverse, self.mean_, self.omega_, self.lags_, self.ceiling_, start)

    def _filter(self, series: Array) -> tuple[Array, Array, Array]:
        """The noise and the variances of a series, and the state that it ends in."""
        still_to_come = np.cumsum(_lag_weights(self.lags_)[::-1], axis=0)[::-1]
        start = still_to_come * self.initial_variance_
        noise, variances, state = self._run(series[None], False, start)
        return noise[0], variances, state

    def _forward(self, series: Array) -> Array:
        return self._filter(series)[0]

    def _inverse(self, noise: Array, past: Array) -> Array:
        return self._run(noise, True, self._filter(past)[2])[0]


def _lag_weights(lags: Array, squares: Array | float = 1.0, falls: Array | float = 0.5) -> Array:
    """(L, D) expected carry-over of variance, given E[Z^2] and E[Z^2; Z < 0]."""
    alpha, gamma, beta = lags
    return alpha * squares + gamma * falls + beta
