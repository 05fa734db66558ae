"""The compiled loops: each kernel's profile, and sums of kernels that never store a Gram matrix.

A kernel is a profile f of the squared distance s. Points lie in columns, so that the inner loops
run along rows and vectorise. Nothing here allocates, which halves the time that compiling takes.
All loops live in one file because numba's cache notices edits only to a function's own file.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from kfin.arrays import Array, Indices
from kfin.compiled import compiled

KERNELS = ("gaussian", "matern", "inverse_multiquadric", "exponential", "matern32")
GAUSSIAN, MATERN, INVERSE_MULTIQUADRIC, EXPONENTIAL, MATERN32 = range(5)
TILE = 512  # points evaluated together: their coordinates stay in the fastest cache

_ordered = compiled(fastmath={"contract"}, _nrt=False)
_inner = compiled(fastmath={"contract"}, _nrt=False, no_cpython_wrapper=True)
# Inlined, or a first run and one from the cache call copies that add in different orders.
_reordered = compiled(fastmath={"contract", "reassoc", "nsz"}, _nrt=False, forceinline=True)
_inlined = compiled(forceinline=True, fastmath={"contract"}, no_cpython_wrapper=True)

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))  # exact on ±ln(2)/2
# A rate, then the factors of exp(-r) by power of r = √(rate · s), or of 1/r at a cusp.
_MATERNS = (
    (7.0, 1.0, 1.0, 2 / 5, 1 / 15),  # smoothness 7/2, the roughest whose Hessian is itself smooth
    (7.0, -7 / 10, -7 / 10, -7 / 30, 0.0),
    (7.0, 49 / 60, 49 / 60, 0.0, 0.0),
    (3.0, 1.0, 1.0, 0.0, 0.0),  # smoothness 3/2, which at long lengths is the cubic spline
    (3.0, -3 / 2, 0.0, 0.0, 0.0),
)
_CUSPS = ((1.0, -1 / 2, 0.0, 0.0), (1.0, 0.0, 1 / 4, 1 / 4), (3.0, 9 / 4, 0.0, 0.0))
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
    x = 200.0 if x > 200.0 else x  # smaller values would breed subnormals, which are slow
    rounded = _ROUNDER - x * 1.4426950408889634
    rest = -x - (rounded - _ROUNDER) * 0.6931471805599453
    total = 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    return total * _power_of_two(rounded)  # type: ignore[call-arg]


@_ordered
def profile(kernel: int, order: int | np.intp, values: Array) -> None:
    """Replace squared distances s by f(s), f'(s) or f''(s), for `order` 0, 1 or 2."""
    if kernel == GAUSSIAN:  # exp(-s/2)
        factor = (1.0, -0.5, 0.25)[order]
        for j in range(len(values)):
            values[j] = factor * _decay(0.5 * values[j])
    elif kernel == INVERSE_MULTIQUADRIC:  # (1 + s)^(-1/2)
        a, b, c = ((1.0, 0.0, 0.0), (0.0, -0.5, 0.0), (0.0, 0.0, 0.75))[order]
        for j in range(len(values)):
            root = 1.0 / math.sqrt(1.0 + values[j])
            values[j] = root * (a + root * root * (b + root * root * c))
    elif kernel == EXPONENTIAL and order == 0:  # exp(-r)
        for j in range(len(values)):
            values[j] = _decay(math.sqrt(values[j]))
    elif kernel == EXPONENTIAL or (kernel == MATERN32 and order == 2):  # 0 where they are infinite
        rate, a, b, c = _CUSPS[order - 1 if kernel == EXPONENTIAL else 2]
        for j in range(len(values)):
            r = math.sqrt(rate * values[j])
            inverse = 1.0 / r if r > 1e-10 else 0.0
            values[j] = inverse * (a + inverse * (b + inverse * c)) * _decay(r)
    else:
        rate, a, b, c, d = _MATERNS[order if kernel == MATERN else 3 + order]
        for j in range(len(values)):
            r = math.sqrt(rate * values[j])
            values[j] = (a + r * (b + r * (c + r * d))) * _decay(r)


@_inner
def _distances(these: Array, column: int, those: Array, out: Array) -> None:
    """Squared distances from one column of `these` to the first columns of `those`."""
    for j in range(len(out)):
        out[j] = 0.0
    for axis in range(0, len(these) - 2, 3):  # three at once spare most of the loads and stores
        a = these[axis, column]
        b = these[axis + 1, column]
        c = these[axis + 2, column]
        first = those[axis]
        second = those[axis + 1]
        third = those[axis + 2]
        for j in range(len(out)):
            x = a - first[j]
            y = b - second[j]
            z = c - third[j]
            out[j] = z * z + (y * y + (x * x + out[j]))
    for axis in range(len(these) - len(these) % 3, len(these)):
        a = these[axis, column]
        first = those[axis]
        for j in range(len(out)):
            x = a - first[j]
            out[j] = x * x + out[j]


@_ordered
def squared_distances(these: Array, those: Array, out: Array) -> None:
    """The same from every column of `these`, each to a row of `out`."""
    for i in range(len(out)):
        _distances(these, i, those, out[i])


@_inner
def _add(factor: float, row: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] += factor * row[j]


@_reordered
def transform(matrix: Array, X: Array, out: Array) -> None:
    """`matrix @ X.T`, rounded in one way with any BLAS: the least variances magnify a last bit."""
    for a in range(len(matrix)):
        for i in range(len(X)):
            total = 0.0
            for d in range(X.shape[1]):
                total += X[i, d] * matrix[a, d]
            out[a, i] = total


@_ordered
def lift(places: Array, curvature: float, heights: Array) -> None:
    """Project u, in all rows of `places` but the last, onto a sphere (see `regression.metric`)."""
    last = places[len(places) - 1]
    for j in range(len(heights)):
        last[j] = 0.0
        heights[j] = 1.0
    if curvature == 0:
        return
    for a in range(len(places) - 1):
        for j in range(len(heights)):
            last[j] += places[a, j] * places[a, j]
    for j in range(len(heights)):
        heights[j] = math.sqrt(1.0 + curvature * curvature * last[j])
        last[j] = -curvature * last[j] / (heights[j] * (1.0 + heights[j]))
    for a in range(len(places) - 1):
        for j in range(len(heights)):
            places[a, j] /= heights[j]


@_ordered
def evaluate(
    Z: Array, kernel: int, blocks: Indices, linear: Array, table: Array, work: Array, out: Array
) -> None:
    """A `KernelSum`, whose docstring has the layout, at rows of Z.

    Each point's terms are added in one order, so its value does not depend on its neighbours.
    """
    outputs = len(out)
    width = linear.shape[1] - 1
    x = work[2 + outputs :]
    mapped = work[3 + outputs + width :]
    for start in range(0, len(Z), TILE):
        count = min(TILE, len(Z) - start)
        for i in range(count):
            x[width, i] = 1.0
            for d in range(width):
                x[d, i] = (Z[start + i, d] - linear[0, d]) * linear[1, d]
        for a in range(len(mapped)):
            for i in range(count):
                mapped[a, i] = 0.0
            for d in range(width + 1):
                if linear[2 + a, d]:
                    _add(linear[2 + a, d], x[d], mapped[a][:count])
        axis = outputs
        row = 0
        for block in range(len(blocks)):
            axes = blocks[block, 0]
            size = blocks[block, 1]
            curvature = mapped[axis + axes, 0]
            lift(mapped[axis : axis + axes + 1], curvature, work[1][:count])
            used = axes + (curvature != 0)
            places = mapped[axis : axis + used]
            centres = table[row : row + used]
            _sum_kernels(
                kernel, places, count, centres, size, table[row + axes + 1 :], work, outputs
            )
            for p in range(outputs):
                for i in range(count):
                    mapped[p, i] += work[1, i] * work[2 + p, i]
            axis = axis + axes + 1
            row = row + axes + 1 + outputs
        for i in range(count):
            for p in range(outputs):
                out[p, start + i] = mapped[p, i]


@_inner
def _sum_kernels(
    kernel: int,
    places: Array,
    count: int,
    centres: Array,
    size: int,
    weights: Array,
    work: Array,
    outputs: int,
) -> None:
    """work[2 + p, i] = Σⱼ weights[p, j] f(|placeᵢ - centreⱼ|²), for i < count and j < size."""
    values = work[0][:count]
    for p in range(outputs):
        for i in range(count):
            work[2 + p, i] = 0.0
    for j in range(size):
        _distances(centres, j, places, values)
        profile(kernel, np.intp(0), values)
        for p in range(outputs):
            _add(weights[p, j], values, work[2 + p][:count])


@_ordered
def add_gram(
    kernel: int,
    these: Array,
    those: Array,
    heights: Array,
    other_heights: Array,
    triangle: bool,
    work: Array,
    out: Array,
) -> None:
    """Add heightᵢ heightⱼ f(|placeᵢ - placeⱼ|²) to out[i, j]; with `triangle`, for j <= i only."""
    for i in range(len(heights)):
        values = work[: i + 1 if triangle else len(work)]
        _distances(these, i, those, values)
        profile(kernel, np.intp(0), values)
        row = out[i]
        height = heights[i]
        for j in range(len(values)):
            row[j] += height * other_heights[j] * values[j]


@_reordered
def _coordinate_gradient(coordinate: float, row: Array, factors: Array, partners: Array) -> float:
    """The gradient in one coordinate: return one point's, and add the others' to `partners`."""
    total = 0.0
    for j in range(len(factors)):
        term = (coordinate - row[j]) * factors[j]
        total += term
        partners[j] -= term
    return total


@_reordered
def _height_gradient(
    height: float, heights: Array, adjoint: Array, values: Array, factors: Array, by_height: Array
) -> float:
    """Return the gradient in one point's height, and add its partners' to `by_height`.

    `factors` come in as f'(s), and leave as the factors on each pair's difference of places.
    """
    total = 0.0
    for j in range(len(values)):
        twice = 2.0 * adjoint[j]
        total += twice * values[j] * heights[j]
        by_height[j] += twice * values[j] * height
        factors[j] *= 2.0 * twice * height * heights[j]
    return total


@_ordered
def gram_pullback(
    kernel: int,
    places: Array,
    heights: Array,
    adjoint: Array,
    work: Array,
    out: Array,
    by_height: Array,
) -> None:
    """Add the gradient of Σᵢⱼ adjointᵢⱼ Kᵢⱼ by place to `out`, and by height to `by_height`.

    This is reverse-mode differentiation of `add_gram`. `adjoint` is a lower triangle, and `work`
    has two rows.
    """
    for i in range(len(heights)):
        values = work[0][:i]
        factors = work[1][:i]
        _distances(places, i, places, values)
        for j in range(i):
            factors[j] = values[j]
        for order in range(len(work)):
            profile(kernel, order, work[order][:i])
        own = _height_gradient(heights[i], heights, adjoint[i], values, factors, by_height)
        by_height[i] += own + 2.0 * adjoint[i, i] * heights[i]
        for a in range(len(places)):
            out[a, i] += _coordinate_gradient(places[a, i], places[a], factors, out[a])
