"""The plain kernel map (2.2), untuned: what encoders and generators are made of."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import pdist

from kfin.checks import Array
from kfin.rkhs.kernels import expand, gram, gram_gradient
from kfin.storage import storable

_JITTER = 1e-10  # makes the inverse a least-squares one where points repeat


def typical_distance(points: Array) -> float:
    """The median distance between distinct points, used as a kernel's length scale."""
    distances = pdist(points[:: 1 + len(points) // 256])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def standardise(data: Array) -> tuple[Array, Array, Array]:
    """Columns of mean 0 and variance 1, their means and their scales. A constant has scale 0."""
    mean = data.mean(axis=0)
    centred = data - mean
    scale = np.sqrt(np.einsum("nd,nd->d", centred, centred) / len(data))
    constant = scale <= 1e-12 * np.abs(mean)
    mean[constant], scale[constant] = data[0, constant], 0.0
    return centred / np.where(constant, np.inf, scale), mean, scale


def principal_axes(centred: Array) -> tuple[Array, Array]:
    """The non-zero variances, largest first, and their axes as the columns of a matrix."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = np.flatnonzero(variances > 1e-13 * variances[-1])[::-1]
    axes = axes[:, kept]
    signs = np.sign(np.cos(np.arange(len(axes))) @ axes)  # the same with any LAPACK
    return variances[kept], axes * signs


def _solve(matrix: Array, values: Array) -> Array:
    jitter = _JITTER * matrix.diagonal().mean()
    return cho_solve(cho_factor(matrix + jitter * np.eye(len(matrix))), values)


@storable()
class KernelMap:
    """``z -> k(z, C) k(X, C)^+ Y``, whose centres C are the first `n_centres` inputs X."""

    def __init__(
        self, inputs: Array, outputs: Array, kernel: str, n_centres: int | None = None
    ) -> None:
        self.kernel = kernel
        self.length_scale = typical_distance(inputs)
        self.centres = inputs[:n_centres] / self.length_scale
        basis = gram(kernel, inputs / self.length_scale, self.centres)
        if len(self.centres) < len(inputs):
            basis, outputs = basis.T @ basis, basis.T @ outputs
        self.coefficients = np.ascontiguousarray(_solve(basis, outputs))

    def __call__(self, points: Array) -> Array:
        return expand(self.kernel, points / self.length_scale, self.centres, self.coefficients)


def energy_matrix(inputs: Array, kernel: str) -> Array:
    """The A for which ``tr(Y' A Y)`` is the gradient energy (3.4) of the map from `inputs` to Y."""
    scale = typical_distance(inputs)
    inputs = inputs / scale
    inverse = _solve(gram(kernel, inputs, inputs), np.eye(len(inputs))) / scale
    energy = np.zeros_like(inverse)
    rows = max(1, 2**22 // inputs.size)
    for start in range(0, len(inputs), rows):
        slopes = gram_gradient(kernel, inputs[start : start + rows], inputs)
        operator = slopes.transpose(0, 2, 1).reshape(-1, len(inputs)) @ inverse
        energy += operator.T @ operator
    return energy
