"""The classical noise sources that stand beside the kernel generator."""

from typing import Any, Self

import numpy as np

from kfin.checks import Array, Seed, check_choice
from kfin.storage import storable


@storable()
class BootstrapNoise:
    """Whole historical rows, drawn with replacement."""

    def fit(self, noise: Array) -> Self:
        self.rows_ = noise
        return self

    def sample(self, n: int, rng: Seed = None) -> Array:
        return self.rows_.take(np.random.default_rng(rng).integers(len(self.rows_), size=n), axis=0)


@storable()
class GaussianNoise:
    """The normal law with the history's mean and covariance, which may be singular."""

    def fit(self, noise: Array) -> Self:
        self.mean_, scale = noise.mean(axis=0), noise.std(axis=0)
        _, spread, axes = np.linalg.svd((noise - self.mean_) / scale, full_matrices=False)
        # The symmetric root does not depend on the signs that LAPACK gives the axes.
        self.root_ = (axes.T * spread / np.sqrt(len(noise))) @ axes * scale
        return self

    def sample(self, n: int, rng: Seed = None) -> Array:
        return self.mean_ + self._standard(n, np.random.default_rng(rng)) @ self.root_

    def _standard(self, n: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((n, len(self.root_)))


@storable()
class StudentNoise(GaussianNoise):
    """The multivariate Student t law with the history's mean and covariance.

    Its degrees of freedom maximise the likelihood of the pooled margins, so they can be estimated
    with more assets than dates.
    """

    def fit(self, noise: Array) -> Self:
        from scipy.optimize import minimize_scalar
        from scipy.special import betaln

        super().fit(noise)
        squares = (noise - self.mean_) ** 2 / noise.var(axis=0)

        def misfit(inverse_dof: float) -> float:
            dof = 1 / inverse_dof
            tails = (dof + 1) / 2 * np.log1p(squares / (dof - 2)).mean()
            return tails + betaln(0.5, dof / 2) + 0.5 * np.log(dof - 2)

        best = minimize_scalar(misfit, bounds=(1 / 200, 1 / 2.5), method="bounded")
        self.degrees_of_freedom_ = float(1 / best.x)
        return self

    def _standard(self, n: int, rng: np.random.Generator) -> Array:
        dof = self.degrees_of_freedom_
        return super()._standard(n, rng) * np.sqrt((dof - 2) / rng.chisquare(dof, (n, 1)))


_CLASSICAL = {"gaussian": GaussianNoise, "student": StudentNoise, "bootstrap": BootstrapNoise}
NOISE_SOURCES = ("kernel", *_CLASSICAL)


def noise_source(name: str, rng: np.random.Generator) -> Any:
    """An unfitted source, by name."""
    if check_choice(name, "noise", NOISE_SOURCES) == "kernel":
        from kfin.rkhs.generation.generator import KernelGenerator

        return KernelGenerator(rng=rng)
    return _CLASSICAL[name]()
