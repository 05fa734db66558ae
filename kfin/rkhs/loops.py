"""The compiled loops: each kernel's profile, and sums of kernels that never store a Gram matrix.

A kernel is a profile f of the squared distance s. All loops live in one file because numba's
cache notices edits only to the file that holds the cached function.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from kfin.checks import Array
from kfin.compiled import compiled

KERNELS = ("gaussian", "matern", "inverse_multiquadric", "exponential")
GAUSSIAN, MATERN, INVERSE_MULTIQUADRIC, EXPONENTIAL = range(4)

_ordered = compiled(fastmath={"contract"})
_reordered = compiled(fastmath={"contract", "reassoc", "nsz"})  # sums vectorise
_inlined = numba.njit(inline="always", error_model="numpy")

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits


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
def derivatives(
    kernel: int, order: int, points: Array, centres: Array, coefficients: Array, out: Array
) -> None:
    """Σⱼ coefficients[p, j] f(|point - centreⱼ|²) and its derivatives up to `order`.

    `points` is (N, R), `centres` (R, M) and `coefficients` (P, M). Along its last axis `out`
    (N, P, ·) receives the value, then the gradient, then the flattened Hessian.
    """
    width, count = centres.shape
    rows = np.empty((4, count))
    squared, values, once, twice = rows[0], rows[1], rows[2], rows[3]
    for i in range(len(points)):
        point = points[i]
        _distances(point, centres, squared)
        profile(kernel, 0, squared, values)
        for p in range(len(coefficients)):
            out[i, p, 0] = _dot(values, coefficients[p])
        if order == 0:
            continue
        profile(kernel, 1, squared, values)
        for a in range(width):
            _offset_products(point[a], centres[a], values, once)
            for p in range(len(coefficients)):
                out[i, p, 1 + a] = 2.0 * _dot(once, coefficients[p])
        if order == 1:
            continue
        profile(kernel, 2, squared, squared)
        for a in range(width):
            _offset_products(point[a], centres[a], squared, once)
            for b in range(a + 1):
                _offset_products(point[b], centres[b], once, twice)
                for p in range(len(coefficients)):
                    total = 4.0 * _dot(twice, coefficients[p])
                    if a == b:
                        total += 2.0 * _dot(values, coefficients[p])
                    out[i, p, 1 + width + a * width + b] = total
                    out[i, p, 1 + width + b * width + a] = total


@_ordered
def _lift(point: Array, transform: Array, curvature: float, out: Array) -> float:
    """Write the point's place on the sphere to `out` and return its height (see `Metric`)."""
    norm = 0.0
    for a in range(len(transform)):
        out[a] = _dot(point, transform[a])
        norm += out[a] ** 2
    height = math.sqrt(1.0 + curvature**2 * norm)
    for a in range(len(transform)):
        out[a] /= height
    out[len(transform)] = -curvature * norm / (height * (1.0 + height))
    return height


@_ordered
def lift(points: Array, transform: Array, curvature: float) -> tuple[Array, Array]:
    """Places (N, R + 1) and heights (N,) of (N, D) points under an (R, D) transform."""
    places, heights = np.empty((len(points), len(transform) + 1)), np.empty(len(points))
    for i in range(len(points)):
        heights[i] = _lift(points[i], transform, curvature, places[i])
    return places, heights


@_ordered
def evaluate(
    points: Array,
    kernel: int,
    edges: Any,
    linear: Array,
    table: Array,
    out: Array,
) -> bool:
    """A whole fitted expansion, linear trend included. False if a point is not finite.

    A call costs as much per array passed as a small prediction does, so they come packed.
    `linear` has D + 1 columns: the mean, the inverse scale, the trend (P rows, the constant last),
    then each block's transform between `edges`, with its curvature in the last column.
    `table` holds for each block its centres (R + 1, M) and then its coefficients (P, M).
    """
    outputs, count, width = out.shape[1], table.shape[1], points.shape[1]
    scratch = np.empty(2 * count + width + len(linear))
    squared, values = scratch[:count], scratch[count : 2 * count]
    point, place = scratch[2 * count : 2 * count + width + 1], scratch[2 * count + width + 1 :]
    point[width] = 1.0
    for i in range(len(points)):
        for d in range(width):
            if not math.isfinite(points[i, d]):
                return False
            point[d] = (points[i, d] - linear[0, d]) * linear[1, d]
        for p in range(outputs):
            out[i, p] = _dot(linear[2 + p], point)
        row = 0
        for block in range(len(edges) - 1):
            transform = linear[edges[block] : edges[block + 1]]
            height = _lift(point[:width], transform, transform[0, width], place)
            size = len(transform) + 1
            _distances(place[:size], table[row : row + size], squared)
            profile(kernel, 0, squared, values)
            for p in range(outputs):
                out[i, p] += height * _dot(values, table[row + size + p])
            row += size + outputs
    return True


@_ordered
def add_gram_triangle(kernel: int, places: Array, heights: Array, out: Array) -> None:
    """Add heightᵢ heightⱼ f(|placeᵢ - placeⱼ|²) to out[i, j] for j <= i. `places` is (R, N)."""
    squared, values = np.empty(len(heights)), np.empty(len(heights))
    for i in range(len(heights)):
        _distances(places[:, i].copy(), places, squared[: i + 1])
        profile(kernel, 0, squared[: i + 1], values)
        row, height = out[i], heights[i]
        for j in range(i + 1):
            row[j] += height * heights[j] * values[j]


@_ordered
def gram_pullback(kernel: int, places: Array, heights: Array, loads: Array) -> tuple[Array, Array]:
    """The gradient of Σᵢⱼ loadsᵢⱼ Kᵢⱼ in `places` and `heights`; `loads` is a lower triangle."""
    rows = np.empty((4, len(heights)))
    squared, values, slopes, once = rows[0], rows[1], rows[2], rows[3]
    ones = np.ones(len(heights))
    by_place, by_height = np.zeros_like(places), np.zeros_like(heights)
    for i in range(len(heights)):
        row, height = loads[i], heights[i]
        _distances(places[:, i].copy(), places, squared[:i])
        profile(kernel, 0, squared[:i], values)
        profile(kernel, 1, squared[:i], slopes)
        for j in range(i):
            values[j] *= 2.0 * row[j]
            by_height[j] += height * values[j]
        by_height[i] += _dot(values[:i], heights) + 2.0 * row[i] * height
        for j in range(i):
            slopes[j] *= row[j] * heights[j]
        for a in range(len(places)):
            _offset_products(places[a, i], places[a], slopes, once[:i])
            by_place[a, i] += 4.0 * height * _dot(once[:i], ones)
            pulled = by_place[a]
            for j in range(i):
                pulled[j] -= 4.0 * height * once[j]
    return by_place, by_height
