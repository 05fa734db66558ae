"""Two simple generators that a learned one has to be compared with."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kfin.arrays import Array
from kfin.correlation.elliptope.ordering import order_hierarchically
from kfin.correlation.regimes import RegimeModel, training_regimes
from kfin.finance.matrices import Matrices, as_correlations, to_correlation
from kfin.seeds import Seed
from kfin.storage import storable


@storable()
class ReplayGenerator(RegimeModel):
    """Draw the training matrices themselves: perfectly realistic, and never new.

    >>> ReplayGenerator().fit([np.eye(3)], "rally").sample(2, "rally").shape
    (2, 3, 3)
    """

    matrices_: dict[str, Array]

    def fit(self, matrices: Matrices, regimes: ArrayLike | None = None) -> Self:
        """Keep (n, d, d) matrices, with the regime of each."""
        stack = as_correlations(matrices, "matrices")
        names, self.shares_ = training_regimes(regimes, len(stack))
        self.size_ = stack.shape[-1]
        self.matrices_ = {name: stack[names == name] for name in self.shares_}
        return self

    def sample(self, n: int, regime: ArrayLike | None = None, rng: Seed = None) -> Array:
        """(n, d, d) matrices of one regime, of one regime each, or by default of all."""
        names, rng = self._request(n, regime, rng)
        matrices = np.empty((n, self.size_, self.size_))
        for name, held in self.matrices_.items():
            matrices[names == name] = rng.choice(held, np.sum(names == name))
        return matrices


@storable()
class LogGaussianGenerator(RegimeModel):
    """Draw log C from each regime's Gaussian, then scale its exponential to a unit diagonal.

    The Gaussian has the mean and the full covariance of the logarithms of the training matrices,
    taken in hierarchical order.

    >>> LogGaussianGenerator().fit([np.eye(3), 0.5 + 0.5 * np.eye(3)]).sample(2, rng=0).shape
    (2, 3, 3)
    """

    logs_: dict[str, Array]

    def fit(self, matrices: Matrices, regimes: ArrayLike | None = None) -> Self:
        """Learn from (n, d, d) matrices, with the regime of each."""
        stack = np.asarray(order_hierarchically(as_correlations(matrices, "matrices")))
        names, self.shares_ = training_regimes(regimes, len(stack))
        self.size_ = stack.shape[-1]
        logs = _of_eigenvalues(lambda values: np.log(np.maximum(values, 1e-8)), stack)
        self.logs_ = {name: logs[names == name] for name in self.shares_}
        return self

    def sample(self, n: int, regime: ArrayLike | None = None, rng: Seed = None) -> Array:
        """(n, d, d) matrices of one regime, of one regime each, or by default of all."""
        names, rng = self._request(n, regime, rng)
        logs = np.empty((n, self.size_, self.size_))
        for name, held in self.logs_.items():
            # Normal mixtures of the deviations have their covariance, which is too large to form.
            mean, count = held.mean(axis=0), len(held)
            mixtures = rng.normal(0, count**-0.5, (np.sum(names == name), count))
            logs[names == name] = mean + np.tensordot(mixtures, held - mean, 1)
        return to_correlation(_of_eigenvalues(np.exp, logs))


def _of_eigenvalues(function: Callable[[Array], Array], matrices: Array) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[:, None]) @ vectors.mT
