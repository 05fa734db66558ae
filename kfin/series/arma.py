"""The ARMA map: a series less what its own past predicts."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array, ConvergenceError, check_count
from kfin.series.maps import CheckedMap, standardised
from kfin.storage import storable

MIN_OBSERVATIONS = 50


@storable()
class Arma(CheckedMap):
    r"""The innovations of an ARMA(p, q) model for each asset.

    .. math::

        X^k - \mu = \sum_{i=1}^p \phi_i (X^{k-i} - \mu) + \varepsilon^k
        + \sum_{i=1}^q \theta_i \varepsilon^{k-i}

    ``statsmodels`` estimates a stationary and invertible model. Before the first date the series is
    taken to be at its mean. ``[Differences(), Arma(p, q)]`` is ARIMA(p, 1, q).

    Parameters
    ----------
    p, q : int
        Autoregressive and moving-average lags.
    """

    _min_rows = MIN_OBSERVATIONS

    def __init__(self, p: int = 1, q: int = 0) -> None:
        self.p, self.q = check_count(p, "p", minimum=0), check_count(q, "q", minimum=0)
        check_count(self.p + self.q, "p + q")

    def parameters(self) -> pd.DataFrame:
        """The estimates, one row per asset."""
        names = [f"phi[{i + 1}]" for i in range(self.p)]
        names += [f"theta[{i + 1}]" for i in range(self.q)]
        values = np.column_stack([self.mean_, -self.ar_[:, 1:], self.ma_[:, 1:]])
        return pd.DataFrame(values, self.assets_, ["mu", *names])

    def _fit(self, series: pd.DataFrame) -> None:
        standard, centre, scale = standardised(series)
        fits = [self._estimate(column.to_numpy(), asset) for asset, column in standard.items()]
        mean, self.ar_, self.ma_ = map(np.array, zip(*fits, strict=True))
        self.mean_ = centre + scale * mean

    def _estimate(self, series: Array, asset: Any) -> tuple[float, Array, Array]:
        """The mean and the two lag polynomials of a standardised series."""
        with warnings.catch_warnings():  # convergence is checked below
            from statsmodels.tsa.arima.model import ARIMA

            warnings.simplefilter("ignore")
            model = ARIMA(series, order=(self.p, 0, self.q), trend="c", concentrate_scale=True)
            fit = model.fit(cov_type="none", method_kwargs={"maxiter": 500})
        slope = float(np.linalg.norm(fit.mle_retvals["gopt"]))
        # The line search gives up when it starts at the optimum, as it does for a pure AR model.
        if not (fit.mle_retvals["converged"] or slope < 1e-3):
            raise ConvergenceError(
                f"The ARMA fit of asset {asset!r}", slope, "Difference it or use lower orders."
            )
        return fit.params[0], fit.polynomial_ar, fit.polynomial_ma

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
