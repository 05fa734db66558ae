r"""The posterior variance of a kernel fit's error.

The error is modelled as a Gaussian process that vanishes at the priced points:

.. math:: \operatorname{Var} e(x) = s^2(x)\,\big[k(x, x) - k(x, X) K^{-1} k(X, x)\big].

Three things differ from the textbook's. The kernel is a fixed Matérn, on the axes along which the
fit's gradient changes, because a kernel that was tuned on the same points is too sure of itself.
The amplitude :math:`s^2(x)` is local: an inverse-distance mean of the squared leave-one-out
residuals, each over its own variance. And since those understate the errors far out, it grows as
:math:`\sqrt{1 + r^2}`, at :math:`r` root mean square radii from the scenarios' centre.

Close points on each side of a jump hide it from those residuals. So for a fit with jumps the
variance is at least Yamamoto's: the kriging weights times the squared steps in price.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, section 2.2.
Yamamoto (2000), An alternative measure of the reliability of ordinary kriging estimates.
"""

import numpy as np
from scipy.linalg import lapack
from scipy.special import chdtri

from kfin.arrays import Array
from kfin.parallel import blocks
from kfin.pricing.learning.jumps import JUMP
from kfin.rkhs.kernels import BLOCK_VALUES, gram, squared_distances
from kfin.rkhs.regression.expansion import Expansion
from kfin.rkhs.regression.shared import gradient_axes
from kfin.rkhs.scaling import Scaling

SAFETY = 1.4  # from a modelled root mean square error to a bound that holds 9 times in 10 or more
NUGGET = 1e-6  # as a share of the process's variance

_LENGTH = 5.0  # the length scale, in root mean square radii of the scenarios; 3 to 6 do alike
_TREND_VARIANCE = 0.1  # of the process's linear part, beside 1 for its curved one
_LEAST_AXIS = 0.007  # of the longest axis, squared: a factor that seems idle is still explored
_TREND_SHARE = 0.05  # a factor that is steep but linear still counts for this much
_GLOBAL_SHARE = 0.3  # of the amplitude comes from all the points, and the rest from neighbours
_NEIGHBOUR_WEIGHT = 0.1  # smaller kriging weights are left out of Yamamoto's variance


class ErrorModel:
    """The error of a `fit` in points like the (N, K) `scenarios`; with none, of one not yet made.

    Its methods take the fit's leave-one-out `residuals`, for one output or for any sum of them.
    """

    def __init__(
        self, scenarios: Array, fit: Expansion | None = None, nugget: float = NUGGET
    ) -> None:
        self.nugget = nugget
        scaling = Scaling.of(scenarios)
        self.centre = scaling.mean
        self.has_jumps = fit is not None and fit.metric.kernel == "exponential"
        self.axes = np.diag(scaling.inverse_scale)
        if fit is not None:
            some = np.ascontiguousarray(scenarios[:: 1 + len(scenarios) // 200])
            shares, axes = gradient_axes(fit.derivative(1, some) * scaling.scale, _TREND_SHARE)
            self.axes = self.axes @ axes * np.sqrt(np.sqrt(shares) + _LEAST_AXIS / len(shares))
        self.axes /= np.sqrt(self.squared_radii(scenarios).mean()) or 1.0
        if fit is not None:
            self.priced = self.places(fit.left_out())
            lower = lapack.dpotrf(self._kernel(self.priced), lower=True, clean=True)[0]
            self.whitener = lapack.dtrtri(lower, lower=True)[0]
            self.precisions = np.vecdot(self.whitener.T, self.whitener.T)
            if self.has_jumps:
                self.squared_jumps = _squared_jumps(fit)

    def squared_radii(self, points: Array) -> Array:
        """The squared distances of (R, K) points from the centre, which average 1."""
        places = self.places(points)
        return np.vecdot(places, places)

    def variances(self, points: Array, residuals: Array) -> Array:
        """(R, Q) posterior variances, from (n, Q) residuals."""
        parts = blocks(len(points), BLOCK_VALUES // len(self.priced))
        return np.concatenate([self._posterior(points[rows], residuals)[2] for rows in parts])

    def covariance(self, points: Array, residuals: Array | None = None) -> Array:
        """The (R, R) posterior covariance, from (n,) residuals; with none, the prior."""
        covariance = self._kernel(self.places(points))
        if residuals is not None and len(points):
            explained, left, variances = self._posterior(points, residuals[:, None])
            covariance -= explained.T @ explained
            sizes = np.sqrt(variances[:, 0] / left)
            covariance *= np.outer(sizes, sizes)
        return covariance

    def places(self, points: Array) -> Array:
        """(R, K) points in the kernel's coordinates, as the `priced` ones are."""
        return (points - self.centre) @ self.axes

    def _posterior(self, points: Array, residuals: Array) -> tuple[Array, Array, Array]:
        """The whitened kernel between the priced points and these, the variance that it leaves at
        unit amplitude, and the (R, Q) variances."""
        places = self.places(points)
        squared_radii = np.vecdot(places, places)
        explained = self.whitener @ self._kernel(self.priced, places)
        prior = 2 + self.nugget + _TREND_VARIANCE * squared_radii
        left = np.maximum(prior - np.einsum("pn,pn->n", explained, explained), self.nugget)
        closeness = 1 / (squared_distances(places, self.priced) + 1e-4)
        closeness *= closeness
        standardised = residuals**2 * self.precisions[:, None]
        amplitudes = closeness @ standardised / closeness.sum(axis=1, keepdims=True)
        if not self.has_jumps:
            amplitudes += _GLOBAL_SHARE * (standardised.mean(axis=0) - amplitudes)
        variances = amplitudes * (left * np.sqrt(1 + squared_radii))[:, None]
        if self.has_jumps:
            weights = explained.T @ self.whitener
            weights[weights < _NEIGHBOUR_WEIGHT] = 0
            across = np.vecdot(weights, self.squared_jumps[closeness.argmax(axis=1)])
            variances = np.maximum(variances, across[:, None])
        return explained, left, variances

    def _kernel(self, left: Array, right: Array | None = None) -> Array:
        """A Matérn kernel, a constant and a linear trend."""
        other = left if right is None else right
        values = gram(
            "exponential" if self.has_jumps else "matern", left / _LENGTH, other / _LENGTH
        )
        values += 1 + _TREND_VARIANCE * (left @ other.T)
        if right is None:
            values.flat[:: len(values) + 1] += self.nugget
        return values


def safety(variances: Array) -> float:
    """From the root of the mean of these (N,) variances to a bound on the root mean square error.

    It is `SAFETY`, or the chi-square quantile if a few scenarios hold most of the variance, with
    Satterthwaite's degrees of freedom.
    """
    shares = variances / (variances.sum() or 1)
    freedom = 1 / (shares @ shares or 1)
    return max(SAFETY, float(np.sqrt(chdtri(freedom, 0.05) / freedom)))


def _squared_jumps(fit: Expansion) -> Array:
    """(n, n): the squared steps in price between the fit's points that no trend accounts for."""
    prices = fit.values(np.ascontiguousarray(fit.left_out())).sum(axis=1)
    terms = np.column_stack([fit.checked, np.ones(len(prices))])
    rest = prices - terms @ np.linalg.lstsq(terms, prices)[0]
    steps = np.minimum(np.abs(prices[:, None] - prices), np.abs(rest[:, None] - rest))
    return np.where(steps > JUMP * np.ptp(rest), steps**2, 0)
