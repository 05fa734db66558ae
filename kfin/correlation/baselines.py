"""Two simple generators that a learned one has to be compared with."""

from typing import Any, Self

import numpy as np

from kfin.checks import Array, Seed, check_count, check_result_size
from kfin.correlation.matrices import as_correlations, to_correlation
from kfin.correlation.ordering import order_hierarchically
from kfin.correlation.regime_draws import draw_regimes, training_regimes
from kfin.storage import storable


@storable()
class ReplayGenerator:
    """Draw the training matrices themselves: perfectly realistic, and never new."""

    def fit(self, matrices: Any, regimes: Any = None) -> Self:
        """Keep (n, d, d) matrices, with the regime of each."""
        stack = as_correlations(matrices, "matrices")
        names, self.shares_ = training_regimes(regimes, len(stack))
        self.size_ = stack.shape[-1]
        self.matrices_ = {name: stack[names == name] for name in self.shares_}
        return self

    def sample(self, n: int, regime: Any = None, rng: Seed = None) -> Array:
        """(n, d, d) matrices of one regime, of one regime each, or by default of all."""
        rng = np.random.default_rng(rng)
        names = draw_regimes(regime, check_count(n, "n"), self, rng)
        check_result_size(n, self.size_, self.size_)
        matrices = np.empty((n, self.size_, self.size_))
        for name, held in self.matrices_.items():
            matrices[names == name] = rng.choice(held, np.sum(names == name))
        return matrices


@storable()
class LogGaussianGenerator:
    """Draw log C from each regime's Gaussian, then scale its exponential to a unit diagonal.

    The Gaussian has the mean and the full covariance of the logarithms of the training matrices,
    taken in hierarchical order.
    """

    def fit(self, matrices: Any, regimes: Any = None) -> Self:
        """Learn from (n, d, d) matrices, with the regime of each."""
        stack = order_hierarchically(as_correlations(matrices, "matrices"))
        names, self.shares_ = training_regimes(regimes, len(stack))
        self.size_ = stack.shape[-1]
        logs = _of_eigenvalues(lambda values: np.log(np.maximum(values, 1e-8)), stack)
        self.logs_ = {name: logs[names == name] for name in self.shares_}
        return self

    def sample(self, n: int, regime: Any = None, rng: Seed = None) -> Array:
        """(n, d, d) matrices of one regime, of one regime each, or by default of all."""
        rng = np.random.default_rng(rng)
        names = draw_regimes(regime, check_count(n, "n"), self, rng)
        check_result_size(n, self.size_, self.size_)
        logs = np.empty((n, self.size_, self.size_))
        for name, held in self.logs_.items():
            # Normal mixtures of the deviations have their covariance, which is too large to form.
            mean, count = held.mean(axis=0), len(held)
            mixtures = rng.normal(0, count**-0.5, (np.sum(names == name), count))
            logs[names == name] = mean + np.tensordot(mixtures, held - mean, 1)
        return to_correlation(_of_eigenvalues(np.exp, logs))


def _of_eigenvalues(function: Any, matrices: Array) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[:, None]) @ vectors.mT
