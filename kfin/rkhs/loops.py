"""The compiled loops: each kernel's profile, and sums of kernels that never store a Gram matrix.

A kernel is a profile f of the squared distance s. All loops live in one file because numba's
cache notices edits only to the file that holds the cached function.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from kfin.checks import Array

KERNELS = ("gaussian", "matern", "inverse_multiquadric", "exponential")
GAUSSIAN, MATERN, INVERSE_MULTIQUADRIC, EXPONENTIAL = range(4)

_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}
_ordered = numba.njit(fastmath={"contract"}, **_OPTIONS)
_reordered = numba.njit(fastmath={"contract", "reassoc", "nsz"}, **_OPTIONS)  # sums vectorise
_inlined = numba.njit(inline="always", error_model="numpy")

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits
_THREADED_PAIRS = 1_000_000  # below this many kernel values, starting threads costs more


@intrinsic
def _power_of_two(_context: Any, _rounded: Any) -> Any:
    """2**n, from n + _ROUNDER."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(numba.int64)
        exponent = builder.add(builder.bitcast(arguments[0], integer), integer(1023))
        return builder.bitcast(builder.shl(exponent, integer(52)), arguments[0].type)

    return numba.float64(numba.float64), emit


@_inlined
def _decay(x: float) -> float:
    """exp(-x) for x >= 0. The C library's exp would keep the loops from vectorising."""
    x = min(x, 200.0)  # smaller values would breed subnormals, which are slow
    rounded = _ROUNDER - x * 1.4426950408889634
    rest = -x - (rounded - _ROUNDER) * 0.6931471805599453
    total = 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    return total * _power_of_two(rounded)  # type: ignore[call-arg]


@_ordered
def profile(kernel: int, order: int, squared: Array, out: Array) -> None:
    """Write f(s), f'(s) or f''(s) to `out`, for `order` 0, 1 or 2."""
    if kernel == GAUSSIAN:  # exp(-s/2)
        factor = (1.0, -0.5, 0.25)[order]
        for j in range(len(squared)):
            out[j] = factor * _decay(0.5 * squared[j])
    elif kernel == MATERN:  # smoothness 7/2, the roughest whose Hessian is itself smooth
        a, b, c, d = (
            (1.0, 1.0, 2 / 5, 1 / 15),
            (-7 / 10, -7 / 10, -7 / 30, 0.0),
            (49 / 60, 49 / 60, 0.0, 0.0),
        )[order]
        for j in range(len(squared)):
            r = math.sqrt(7.0 * squared[j])
            out[j] = (a + r * (b + r * (c + r * d))) * _decay(r)
    elif kernel == INVERSE_MULTIQUADRIC:  # (1 + s)^(-1/2)
        a, b, c = ((1.0, 0.0, 0.0), (0.0, -0.5, 0.0), (0.0, 0.0, 0.75))[order]
        for j in range(len(squared)):
            root = 1.0 / math.sqrt(1.0 + squared[j])
            out[j] = root * (a + root * root * (b + root * root * c))
    elif order == 0:  # exp(-r)
        for j in range(len(squared)):
            out[j] = _decay(math.sqrt(squared[j]))
    else:  # at its cusp the derivatives are taken as 0
        a, b, c = (0.0, 0.25, 0.25) if order == 2 else (-0.5, 0.0, 0.0)
        for j in range(len(squared)):
            r = math.sqrt(squared[j])
            inverse = 1.0 / r if r > 1e-10 else 0.0
            out[j] = inverse * (a + inverse * (b + inverse * c)) * _decay(r)


@_ordered
def _distances(point: Array, centres: Array, out: Array) -> None:
    """Squared distances from one point to centres held in columns."""
    out[:] = 0.0
    for axis in range(len(point)):
        coordinate, row = point[axis], centres[axis]
        for j in range(len(out)):
            out[j] += (coordinate - row[j]) ** 2


@_ordered
def squared_distances(points: Array, centres: Array, out: Array) -> None:
    """Squared distances from points in rows to centres in columns."""
    for i in range(len(points)):
        _distances(points[i], centres, out[i])


@_reordered
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@_ordered
def _offset_products(coordinate: float, row: Array, factors: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = (coordinate - row[j]) * factors[j]


@_ordered
def accumulate(
    kernel: int,
    order: int,
    points: Array,
    centres: Array,
    edges: Any,
    weights: Array,
    coefficients: Array,
    out: Array,
) -> None:
    """Sums over centres j and blocks b of coefficients[p, j] weights[b] f(|u_b - centre_jb|^2).

    Block b is coordinates ``edges[b]:edges[b + 1]``. `points` is (N, R), `centres` (R, M),
    `coefficients` (P, M), and `out` (N, P, R**order) is zeroed by the caller: it receives values,
    gradients or flattened Hessians.
    """
    width, count = centres.shape
    squared, values, once, twice = (
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(count),
    )
    for i in range(len(points)):
        point = points[i]
        for block in range(len(weights)):
            low, high, weight = edges[block], edges[block + 1], weights[block]
            _distances(point[low:high], centres[low:high], squared)
            profile(kernel, min(order, 1), squared, values)
            if order == 1:
                for a in range(low, high):
                    _offset_products(point[a], centres[a], values, once)
                    for p in range(len(coefficients)):
                        out[i, p, a] = 2.0 * weight * _dot(once, coefficients[p])
                continue
            for p in range(len(coefficients)):
                total = weight * _dot(values, coefficients[p])
                if order == 0:
                    out[i, p, 0] += total
                else:
                    for a in range(low, high):
                        out[i, p, a * width + a] = 2.0 * total
            if order == 2:
                profile(kernel, 2, squared, values)
                for a in range(low, high):
                    _offset_products(point[a], centres[a], values, once)
                    for b in range(low, a + 1):
                        _offset_products(point[b], centres[b], once, twice)
                        for p in range(len(coefficients)):
                            total = 4.0 * weight * _dot(twice, coefficients[p])
                            out[i, p, a * width + b] += total
                            out[i, p, b * width + a] = out[i, p, a * width + b]


def over_row_blocks(work: Callable[[slice], None], rows: int, cost: int, block: int) -> None:
    """Call `work` on slices of at most `block` rows, on threads if rows × `cost` pays for them.

    Plain threads, unlike numba's own, may be started from several threads and survive a fork.
    """
    pieces = [slice(start, start + block) for start in range(0, rows, block)]
    threads = min(numba.config.NUMBA_NUM_THREADS, len(pieces))  # type: ignore[attr-defined]
    if threads < 2 or rows * cost < _THREADED_PAIRS:
        for piece in pieces:
            work(piece)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, pieces))
