"""A fitted function: kernels around centres, plus a polynomial trend."""

from dataclasses import dataclass

import numpy as np

from kfin.checks import Array
from kfin.rkhs import loops
from kfin.rkhs.kernel_map import standardise
from kfin.rkhs.regression.metric import Metric
from kfin.rkhs.regression.solvers import Samples, Solution, System
from kfin.storage import storable

_BLOCK_VALUES = 2**20


@storable()
@dataclass(frozen=True, eq=False)
class Inputs:
    """Standardised inputs x, and the trend's functions of them: independent sums of monomials."""

    mean: Array
    inverse_scale: Array
    degree: int
    mixing: Array

    @classmethod
    def of(cls, X: Array, degree: int | None) -> "Inputs":
        """The degree falls until the trend leaves most of the data to the kernels."""
        x, mean, scale = standardise(X)
        inverse_scale, width = 1 / np.where(scale, scale, np.inf), int(np.count_nonzero(scale))
        sizes = [1, 1 + width, (1 + width) * (2 + width) // 2]
        if degree is None:
            return cls(mean, inverse_scale, 0, np.zeros((X.shape[1] + 1, 0)))
        while degree > 0 and sizes[degree] > 0.7 * len(X):
            degree -= 1
        terms = _monomials(x, degree)
        variances, directions = np.linalg.eigh(terms.T @ terms / len(X))
        kept = variances > 1e-12 * variances[-1]
        return cls(mean, inverse_scale, degree, directions[:, kept] / np.sqrt(variances[kept]))

    def standardise(self, X: Array) -> Array:
        return (X - self.mean) * self.inverse_scale

    def trend(self, x: Array) -> Array:
        return _monomials(x, self.degree) @ self.mixing


def _monomials(x: Array, degree: int) -> Array:
    """The columns x (zero at degree 0), 1 and, at degree 2, the products xᵢxⱼ with i <= j."""
    rows, columns = np.triu_indices(x.shape[1] if degree == 2 else 0)
    return np.hstack([x * (degree > 0), np.ones((len(x), 1)), x[:, rows] * x[:, columns]])


@storable(omit=("_packed",))
class Expansion:
    """z ↦ k(x, centres) @ coefficients + trend(x) for P outputs, where x is z standardised."""

    def __init__(
        self, inputs: Inputs, metric: Metric, ridge: float, solution: Solution, units: Array
    ) -> None:
        self.inputs, self.metric, self.ridge = inputs, metric, ridge
        self.centres = solution.centres
        self.coefficients = solution.coefficients * units
        width = len(inputs.mean)
        self.linear, products = np.vsplit(inputs.mixing @ solution.trend * units, [width + 1])
        self.quadratic: Array | None = None
        if len(products):
            halves = np.zeros((len(units), width, width))
            halves[(slice(None), *np.triu_indices(width))] = products.T
            self.quadratic = halves + halves.swapaxes(1, 2)
        scores = solution.residuals**2 / solution.variances[:, None]
        self.error_scale = np.sqrt(scores.mean(axis=0)) * units
        self.checked, self.residuals = solution.checked, solution.residuals * units
        self._packed: tuple | None = None

    def _pack(self) -> tuple:
        """The arguments of `loops.evaluate`."""
        inputs, blocks = self.inputs, self.metric.blocks
        linear = [np.append(inputs.mean, 0), np.append(inputs.inverse_scale, 0), self.linear.T]
        edges = np.cumsum([2 + self.linear.shape[1], *(len(b.transform) for b in blocks)])
        table = []
        for block in blocks:
            linear.append(np.insert(block.transform, len(inputs.mean), block.curvature, axis=1))
            places, heights = block.lift(self.centres)
            table += [places.T, self.coefficients.T * heights * np.sqrt(block.weight)]
        packed = [np.ascontiguousarray(np.vstack(rows)) for rows in (linear, table)]
        self._packed = (self.metric.number, edges, *packed)
        return self._packed

    def values(self, Z: Array) -> Array | None:
        """(N, P) at writable, contiguous Z, or None if Z is not finite."""
        kernel, edges, linear, table = self._packed or self._pack()
        out = np.empty((len(Z), self.linear.shape[1]))
        if not loops.evaluate(Z, kernel, edges, linear, table, out):
            return None
        if self.quadratic is not None:
            x = self.inputs.standardise(Z)
            out += np.einsum("ni,pij,nj->np", x, self.quadratic, x, optimize=len(x) > 64) / 2
        return out

    def derivative(self, order: int, Z: Array) -> Array:
        """The gradient (N, P, D) or the Hessian (N, P, D, D)."""
        x, per_unit = self.inputs.standardise(Z), self.inputs.inverse_scale
        first, *others = self.metric.blocks
        total = self.metric.derivative(first, order, x, self.centres, self.coefficients)
        for block in others:
            total += self.metric.derivative(block, order, x, self.centres, self.coefficients)
        if self.quadratic is not None:
            total += self.quadratic if order == 2 else np.einsum("pij,nj->npi", self.quadratic, x)
        if order == 1:
            return (total + self.linear[:-1].T) * per_unit
        return total * np.outer(per_unit, per_unit)

    def axes(self) -> Array:
        """(R, D): the directions of Z along which the kernels vary, each as long as it counts."""
        axes = [block.transform * np.sqrt(block.weight) for block in self.metric.blocks]
        return np.vstack(axes) * self.inputs.inverse_scale

    def left_out(self) -> Array:
        """The points, in the units of Z, whose leave-one-out errors are `residuals`."""
        inverse = self.inputs.inverse_scale
        return self.inputs.mean + self.checked / np.where(inverse > 0, inverse, 1)

    def deviations(self, Z: Array) -> Array:
        """(N, P) expected errors: the power function, scaled to the leave-one-out residuals."""
        no_outputs = np.empty((len(self.centres), 0))
        samples = Samples(self.centres, no_outputs, self.inputs.trend(self.centres))
        system = System(self.metric, self.ridge, samples)
        pieces = np.array_split(Z, 1 + len(Z) * len(self.centres) // _BLOCK_VALUES)
        variances = [
            system.variance(x, self.inputs.trend(x)) for x in map(self.inputs.standardise, pieces)
        ]
        return np.outer(np.sqrt(np.concatenate(variances)), self.error_scale)
