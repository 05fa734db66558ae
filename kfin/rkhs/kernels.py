"""Radial kernels of unit length scale with k(x, x) = 1, as functions of r = |x - y|.

========================  ==================================================
``gaussian``              exp(-r²/2)
``matern``                (1 + a + 2a²/5 + a³/15) exp(-a), with a = √7 r
``inverse_multiquadric``  1 / √(1 + r²)
``exponential``           exp(-r), the default of the paper's authors
========================  ==================================================
"""

import numpy as np

from kfin.checks import Array, check_choice
from kfin.compiled import over_row_blocks
from kfin.rkhs import loops
from kfin.rkhs.loops import KERNELS

WIDE = 48  # with more columns than this, matrix products beat the fused loops
_BLOCK_VALUES = 2**20


def _number(kernel: str) -> int:
    return KERNELS.index(check_choice(kernel, "kernel", KERNELS))


def _rows(values: Array) -> Array:
    return np.require(values, np.float64, ["C", "W"])


def squared_distances(X: Array, Y: Array) -> Array:
    """|x - y|² for all pairs: (N, M) from (N, D) and (M, D)."""
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns and Y has {Y.shape[1]}; make them agree.")
    if X.shape[1] <= WIDE:
        squared = np.empty((len(X), len(Y)))
        loops.squared_distances(_rows(X), _rows(Y.T), squared)
        return squared
    middle = Y.mean(axis=0)
    X, Y = X - middle, Y - middle
    norms = np.einsum("nd,nd->n", X, X)[:, None] + np.einsum("md,md->m", Y, Y)
    squared = norms - 2 * (X @ Y.T)
    squared[squared < 1e-13 * norms] = 0  # cancellation: these points coincide
    return squared


def profile(kernel: str, squared: Array, order: int = 0) -> Array:
    """The kernel, or its derivative of the given order, as a function of squared distance."""
    values = np.empty(squared.shape)
    loops.profile(_number(kernel), order, _rows(squared).ravel(), values.ravel())
    return values


def gram(kernel: str, X: Array, Y: Array) -> Array:
    """k(X, Y): (N, M) from (N, D) and (M, D).

    >>> gram("exponential", np.array([[0.0]]), np.array([[0.0], [1.0]])).round(4)
    array([[1.    , 0.3679]])
    """
    return profile(kernel, squared_distances(X, Y))


def gram_gradient(kernel: str, X: Array, Y: Array) -> Array:
    """The gradient of k(x, y) in x: (N, M, D)."""
    slopes = profile(kernel, squared_distances(X, Y), 1)
    return 2 * slopes[:, :, None] * (X[:, None] - Y)


def expand(kernel: str, Z: Array, centres: Array, coefficients: Array) -> Array:
    """k(Z, centres) @ coefficients, (N, P), without ever holding the Gram matrix."""
    (count, width), outputs = centres.shape, coefficients.shape[1]
    if Z.shape[1] != width or len(coefficients) != count:
        raise ValueError(
            f"Z {Z.shape}, centres {centres.shape} and coefficients {coefficients.shape} "
            "do not fit; pass (N, D), (M, D) and (M, P)."
        )
    out = np.zeros((len(Z), outputs))
    block = max(_BLOCK_VALUES // count, 16)
    if width + outputs > WIDE:
        for start in range(0, len(Z), block):
            rows = slice(start, start + block)
            out[rows] = gram(kernel, Z[rows], centres) @ coefficients
        return out
    number = _number(kernel)
    layout = _rows(centres.T), _rows(coefficients.T)

    def work(rows: slice) -> None:
        loops.derivatives(number, 0, _rows(Z[rows]), *layout, out[rows].reshape(-1, outputs, 1))

    over_row_blocks(work, len(Z), count, block)
    return out
