"""The ARMA map: a series less what its own past predicts."""

from collections.abc import Hashable
from typing import Annotated

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from kfin.checks import Array, ConvergenceError, check_count
from kfin.rkhs.scaling import Scaling
from kfin.series.maps.base import CheckedMap
from kfin.storage import storable

_MOST_PARTIAL = 0.9995  # the bound on partial autocorrelations: a half-life of 1,400 rows


@storable()
class Arma(CheckedMap):
    r"""The innovations of an ARMA(p, q) model for each column of a (T, D) series.

    .. math::

        X^k - \mu = \sum_{i=1}^p \phi_i (X^{k-i} - \mu) + \varepsilon^k
        + \sum_{i=1}^q \theta_i \varepsilon^{k-i}

    :math:`\mu` is the sample mean, where the series is taken to be before the first date. The
    coefficients are the stationary and invertible ones that leave the least squared innovations.
    ``[Differences(), Arma(p, q)]`` is ARIMA(p, 1, q).

    Parameters
    ----------
    p, q : int
        Autoregressive and moving-average lags.

    Examples
    --------
    >>> series = np.convolve(np.random.default_rng(0).standard_normal(2000), [1, 0.5])
    >>> float(Arma(0, 1).fit(series).summary().loc[0, "theta[1]"].round(1))
    0.5
    """

    min_rows = 50

    p: int
    q: int
    mean_: Annotated[Array, "D"]
    ar_: Annotated[Array, "D P"]
    ma_: Annotated[Array, "D Q"]

    def __init__(self, p: int = 1, q: int = 0) -> None:
        self.p, self.q = check_count(p, "p", minimum=0), check_count(q, "q", minimum=0)
        check_count(self.p + self.q, "p + q")

    def _parameters(self) -> dict[str, Array | float]:
        phi = {f"phi[{i}]": -self.ar_[:, i] for i in range(1, self.p + 1)}
        theta = {f"theta[{i}]": self.ma_[:, i] for i in range(1, self.q + 1)}
        return {"mu": self.mean_, **phi, **theta}

    def _fit(self, series: pd.DataFrame) -> None:
        scaling = Scaling.of(series.to_numpy())
        fits = map(self._estimate, scaling.standardise(series.to_numpy()).T, series.columns)
        self.mean_, (self.ar_, self.ma_) = scaling.mean, map(np.array, zip(*fits, strict=True))

    def _estimate(self, series: Array, asset: Hashable) -> tuple[Array, Array]:
        """The two lag polynomials of a standardised series."""
        from scipy.signal import lfilter

        def polynomials(partials: Array) -> tuple[Array, Array]:
            return _polynomial(partials[: self.p]), _polynomial(partials[self.p :])

        start = np.zeros(self.p + self.q)
        start[: min(self.p, 1)] = _MOST_PARTIAL * series[1:] @ series[:-1] / len(series)
        fit = least_squares(
            lambda partials: lfilter(*polynomials(partials), series),
            start,
            bounds=(-_MOST_PARTIAL, _MOST_PARTIAL),
            max_nfev=2000,
        )
        if not fit.success:
            remedy = "Difference it or use lower orders."
            raise ConvergenceError(f"The ARMA fit of asset {asset!r}", fit.optimality, remedy)
        return polynomials(fit.x)

    def _forward(self, series: Array) -> Array:
        from scipy.signal import lfilter

        columns = zip(self.ar_, self.ma_, (series - self.mean_).T, strict=True)
        return np.column_stack([lfilter(*column) for column in columns]) if len(series) else series

    def _inverse(self, noise: Array, past: Array) -> Array:
        from scipy.signal import lfilter

        paths, innovations = np.empty_like(noise), self._forward(past)
        for d, (ar, ma) in enumerate(zip(self.ar_, self.ma_, strict=True)):
            state = np.zeros(max(self.p, self.q))
            if len(past):
                state = lfilter(ma, ar, innovations[:, d], zi=state)[1]
            paths[..., d] = lfilter(ma, ar, noise[..., d], zi=np.tile(state, (len(noise), 1)))[0]
        return paths + self.mean_


def _polynomial(partials: Array) -> Array:
    """The lag polynomial with these partial autocorrelations, whose roots are all stable."""
    coefficients = np.ones(1)
    for partial in partials:
        padded = np.append(coefficients, 0)
        coefficients = padded - partial * padded[::-1]
    return coefficients
