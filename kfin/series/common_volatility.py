"""The common-volatility map: a variance of its own for what the assets share."""

import numpy as np
import pandas as pd

from kfin.checks import Array
from kfin.series.garch import MIN_RETURNS, Garch
from kfin.series.maps import CheckedMap, standardised
from kfin.storage import storable


@storable()
class CommonVolatility(CheckedMap):
    r""":math:`\varepsilon^k = Z^k + (G(f)^k - f^k)\, b`: GARCH on the first principal component.

    :math:`f` is that component of the series :math:`Z`, :math:`b` holds its loadings and :math:`G`
    is the GARCH(1, 1) map. After `Garch`, which sees each asset alone, it lets correlations rise
    and stay high when the whole market moves: ``[LogReturns(), Garch(), CommonVolatility()]``.
    It is meant for horizons of days. Over months the two variances feed each other, which fattens
    the far tails.

    Attributes
    ----------
    weights_, loadings_ : (D,) arrays
        The component is ``series @ weights_``, of unit variance.
    garch_ : Garch
    """

    _min_rows = MIN_RETURNS

    def _fit(self, series: pd.DataFrame) -> None:
        standard, _, scale = standardised(series)
        values = standard.to_numpy()
        variances, axes = np.linalg.eigh(values.T @ values / len(values))
        axis = axes[:, -1] * (1 if axes[:, -1].sum() >= 0 else -1) / np.sqrt(variances[-1])
        self.weights_, self.loadings_ = axis / scale, axis * scale * variances[-1]
        self.garch_ = Garch(1, 1).fit((series @ self.weights_).to_frame("common component"))

    def _forward(self, series: Array) -> Array:
        common = series @ self.weights_[:, None]
        return series + (self.garch_.forward(common) - common) * self.loadings_

    def _inverse(self, noise: Array, past: Array) -> Array:
        calm = noise @ self.weights_[:, None]
        common = self.garch_.inverse(calm, past @ self.weights_[:, None])
        return noise + (common - calm) * self.loadings_
