"""The plain kernel map (2.2), untuned: what encoders and generators are made of."""

import numpy as np
from scipy.spatial.distance import pdist

from kfin.checks import Array
from kfin.rkhs.kernels import expand, gram, gram_gradient
from kfin.rkhs.scaling import Scaling
from kfin.rkhs.solve import solve
from kfin.storage import storable


def typical_distance(points: Array) -> float:
    """The median distance between distinct points, used as a kernel's length scale."""
    distances = pdist(points[:: 1 + len(points) // 256])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def standardise(data: Array) -> tuple[Array, Array, Array]:
    """Columns of mean 0 and variance 1, their means and their scales. A constant has scale 0."""
    scaling = Scaling.of(data)
    return scaling.standardise(data), scaling.mean, scaling.scale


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
        self.coefficients = solve(basis, outputs)

    def __call__(self, points: Array) -> Array:
        return expand(self.kernel, points / self.length_scale, self.centres, self.coefficients)


def energy_matrix(inputs: Array, kernel: str) -> Array:
    """The A for which ``tr(Y' A Y)`` is the gradient energy (3.4) of the map from `inputs` to Y."""
    scale = typical_distance(inputs)
    inputs = inputs / scale
    inverse = solve(gram(kernel, inputs, inputs), np.eye(len(inputs))) / scale
    energy = np.zeros_like(inverse)
    rows = max(1, 2**22 // inputs.size)
    for start in range(0, len(inputs), rows):
        slopes = gram_gradient(kernel, inputs[start : start + rows], inputs)
        operator = slopes.transpose(0, 2, 1).reshape(-1, len(inputs)) @ inverse
        energy += operator.T @ operator
    return energy
