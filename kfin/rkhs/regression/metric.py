"""How a kernel sees its inputs.

A block maps x to u = A x, then to a place v on a sphere of radius 1/κ, seen from its centre, at a
height h = √(1 + κ²|u|²). The kernel is Σ weight · h h' f(|v - v'|²) over the blocks.

With curvature κ = 0 a block is a radial kernel of u, which falls to 0 away from the data. With
κ > 0 its functions grow linearly along every ray instead, as functions with a bounded slope
mostly do, so they extrapolate far better.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kfin.checks import Array
from kfin.rkhs import loops
from kfin.rkhs.kernels import KERNELS, WIDE, gram
from kfin.storage import storable


@storable()
@dataclass(frozen=True, eq=False)
class Block:
    """One term of a kernel: its (R, D) transform A, its curvature κ and its weight."""

    transform: Array
    curvature: float
    weight: float

    @classmethod
    def around(cls, X: Array, transform: Array, bend: float, weight: float = 1.0) -> "Block":
        """The block in which κ|u| is `bend` at the typical row of X."""
        return cls(np.ascontiguousarray(transform), bend / typical_length(X, transform), weight)

    def lift(self, X: Array) -> tuple[Array, Array]:
        """Places (N, R + 1), and heights (N,) times the root of the weight."""
        places, heights = loops.lift(X, self.transform, self.curvature)
        return places, heights * np.sqrt(self.weight)

    def normals(self, places: Array) -> Array:
        """The sphere's unit normals. Their last coordinate is 1/h."""
        normals = self.curvature * places
        normals[:, -1] += 1
        return normals

    def gradient(self, places: Array, value: Array, slope: Array) -> Array:
        """The gradient in x of √weight h g(v), from g (N, P) and its gradient (N, P, R + 1)."""
        normals = self.normals(places)
        outward = self.curvature * value - np.einsum("npr,nr->np", slope, normals)
        in_u = slope[..., :-1] + outward[..., None] * normals[:, None, :-1]
        in_x = in_u.reshape(-1, in_u.shape[-1]) @ (np.sqrt(self.weight) * self.transform)
        return in_x.reshape(*value.shape, -1)

    def hessian(self, places: Array, value: Array, slope: Array, bend: Array) -> Array:
        """The same function's Hessian, given also that of g. It has no part along the normal."""
        normals, identity = self.normals(places), np.eye(places.shape[1])
        outward = self.curvature * value - np.einsum("npr,nr->np", slope, normals)
        inner = bend + self.curvature * outward[..., None, None] * identity
        tangent = (identity - normals[:, :, None] * normals[:, None])[:, None, :, :-1]
        tangent = tangent @ self.transform
        factor = np.sqrt(self.weight) * normals[:, -1, None, None, None]
        return factor * (tangent.swapaxes(-1, -2) @ inner @ tangent)


def typical_length(X: Array, transform: Array) -> float:
    """The root mean square of |A x|, or 1 if there is no spread at all."""
    return float(np.linalg.norm(X @ transform.T) / np.sqrt(len(X))) or 1.0


@storable()
@dataclass(frozen=True, eq=False)
class Metric:
    """A kernel profile on blocks: one gives a learned metric, one per input an additive kernel."""

    kernel: str
    blocks: Sequence[Block]

    @property
    def number(self) -> int:
        """The kernel as the compiled loops name it."""
        return KERNELS.index(self.kernel)

    def scaled(self, factor: float) -> "Metric":
        """The same shape with a length scale `factor` times shorter."""
        blocks = [Block(b.transform * factor, b.curvature / factor, b.weight) for b in self.blocks]
        return replace(self, blocks=blocks)

    def gram(self, X: Array, Y: Array) -> Array:
        """k(X, Y)."""
        total = np.zeros((len(X), len(Y)))
        for block in self.blocks:
            left, left_heights = block.lift(X)
            right, right_heights = (left, left_heights) if Y is X else block.lift(Y)
            part = gram(self.kernel, left, right)
            part *= left_heights[:, None]
            part *= right_heights
            total += part
        return total

    def gram_triangle(self, X: Array) -> Array:
        """The lower triangle of k(X, X), with zeros above."""
        if max(len(block.transform) for block in self.blocks) > WIDE:
            return np.tril(self.gram(X, X))
        total = np.zeros((len(X), len(X)))
        for block in self.blocks:
            places, heights = block.lift(X)
            loops.add_gram_triangle(self.number, places.T.copy(), heights, total)
        return total

    def diagonal(self, X: Array) -> Array:
        """k(x, x) for each row."""
        return np.sum([block.lift(X)[1] ** 2 for block in self.blocks], axis=0)

    def derivative(
        self, block: Block, order: int, Z: Array, centres: Array, coefficients: Array
    ) -> Array:
        """The gradient or Hessian at Z of one block's part of k(·, centres) @ coefficients."""
        (places, _), (anchors, heights) = block.lift(Z), block.lift(centres)
        size = places.shape[1]
        sums = np.empty((len(Z), coefficients.shape[1], 1 + size + (order - 1) * size**2))
        weighted = np.ascontiguousarray(coefficients.T * heights)
        loops.derivatives(self.number, order, places, anchors.T.copy(), weighted, sums)
        value, slope = sums[..., 0], sums[..., 1 : 1 + size]
        if order == 1:
            return block.gradient(places, value, slope)
        bend = sums[..., 1 + size :].reshape(*value.shape, size, size)
        return block.hessian(places, value, slope, bend)
