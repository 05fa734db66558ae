"""Anisotropic, additive kernels that extrapolate linearly.

A block maps x to u = A x, so the rows of A are directions over length scales. It then projects u
centrally onto a tangent sphere of radius 1/κ: with the height h = √(1 + κ²|u|²), its place there
is v = (u / h, (1 / h - 1) / κ). The kernel is Σ weight · h h' f(|v - v'|²) over the blocks.

With curvature κ = 0 a block is the usual radial kernel with a Mahalanobis distance, which falls to
0 away from the data. With κ > 0 it is, like the arc-cosine kernel, a product of norms and of a
function of an angle. Its functions then grow linearly along every ray, as an option's price does.
Unlike that kernel, it takes any profile f, and κ is learned.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, section 4.2.
Cho and Saul (2009), Kernel methods for deep learning.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Self

import numpy as np

from kfin.arrays import Array
from kfin.rkhs import loops
from kfin.rkhs.kernels import WIDE, gram, kernel_number, plain
from kfin.storage import storable

# The most that κ|u| is at a typical point. With more, the kernel can take the shape of a kink or a
# jump at the data's centre, and leave-one-out errors no longer show where it really lies.
MOST_CURVATURE = 3.0


def typical_length(X: Array, transform: Array) -> float:
    """The root mean square of |A x|, or 1 if that is 0."""
    axes = X @ transform.T
    return math.sqrt(np.vdot(axes, axes) / len(X)) or 1.0


@storable()
@dataclass(frozen=True, eq=False)
class Block:
    """One term of a kernel: its transform A, its curvature κ and its weight."""

    transform: Annotated[Array, "R D"]
    curvature: float
    weight: float

    @classmethod
    def around(cls, X: Array, transform: Array, relative: float, weight: float = 1.0) -> Self:
        """The block in which κ|u| is `relative` at the typical row of X."""
        return cls(np.ascontiguousarray(transform), relative / typical_length(X, transform), weight)

    @property
    def mixes(self) -> bool:
        """Whether its axes are more than a choice of inputs."""
        return int(np.count_nonzero(self.transform)) > len(self.transform)

    @property
    def lengths(self) -> Array:
        """The norms of its axes, which are inverse length scales."""
        return np.sqrt(np.vecdot(self.transform, self.transform))

    @property
    def nonlinearity(self) -> float:
        """About the size of what it adds to a linear trend, which is second order in the axes."""
        return math.sqrt(self.weight) * min(1.0, self.lengths.max()) ** 2

    def trimmed(self, least: float) -> Self:
        """The same on orthogonal axes, without those under `least` times the longest."""
        axes = self.transform
        lengths = self.lengths
        if self.mixes:
            _, lengths, axes = np.linalg.svd(axes, full_matrices=False)
            axes *= lengths[:, None]
        return replace(self, transform=axes[lengths >= least * lengths.max()])


@storable()
@dataclass(frozen=True, eq=False)
class Metric:
    """A kernel profile on blocks: one gives a learned metric, one per input an additive kernel."""

    kernel: str
    blocks: Sequence[Block]

    @cached_property
    def stacked(self) -> Array:
        """The transforms, one below the other, each followed by a row of zeros."""
        void = np.zeros((1, self.blocks[0].transform.shape[1]))
        return np.concatenate([rows for block in self.blocks for rows in (block.transform, void)])

    def optimism(self, count: int) -> float:
        """The factor by which tuning it on `count` values flatters their leave-one-out error.

        The penalty for each learned entry lies between Akaike's and Schwarz's. An axis under a
        tenth of its block's longest counts in proportion.
        """
        learned = 0.0
        for block in self.blocks:
            lengths = block.lengths
            entries = (block.transform != 0).sum(axis=1)
            learned += entries @ np.minimum(1, 10 * lengths / lengths.max())
        return math.exp(1.5 * learned / count)

    def relative_curvature(self, X: Array) -> float:
        """The largest κ|u| of its blocks, at the typical row of X."""
        return max(block.curvature * typical_length(X, block.transform) for block in self.blocks)

    def scaled(self, factor: float, curving: float = 1.0) -> Self:
        """The same shape with a length scale `factor` times shorter, `curving` times as curved."""
        blocks = [
            Block(block.transform * factor, block.curvature * curving / factor, block.weight)
            for block in self.blocks
        ]
        return replace(self, blocks=blocks)


class Lifted:
    """N points on the spheres of a metric's B blocks, stacked so that one operation serves all.

    `places` has R + 1 rows for each block, which `parts` are views of. `heights`, (B, N), are h
    times the root of the weight.
    """

    def __init__(self, metric: Metric, X: Array) -> None:
        self.metric = metric
        self.sizes = [len(block.transform) + 1 for block in metric.blocks]
        *self.starts, total = accumulate(self.sizes, initial=0)
        self.places = np.empty((total, len(X)))
        self.heights = np.empty((len(self.sizes), len(X)))
        if X.shape[1] > WIDE:
            np.dot(metric.stacked, X.T, out=self.places)
        else:
            loops.transform(plain(metric.stacked), plain(X), self.places)
        self.parts = [self.places[a : a + n] for a, n in zip(self.starts, self.sizes, strict=True)]
        for block, part, heights in zip(metric.blocks, self.parts, self.heights, strict=True):
            loops.lift(part, block.curvature, heights)
        self.roots = np.array([[math.sqrt(block.weight)] for block in metric.blocks])
        self.heights *= self.roots

    @cached_property
    def curvatures(self) -> Array:
        """(B, 1)."""
        return np.array([[block.curvature] for block in self.metric.blocks])

    def gram(self, other: Self, triangle: bool = False) -> Array:
        """The kernel between these points and the other's.

        With `triangle`, only the lower triangle is sure to be set.
        """
        kernel = kernel_number(self.metric.kernel)
        total = np.zeros((self.places.shape[1], other.places.shape[1]))
        work = np.empty(total.shape[1])
        for block, (these, those) in enumerate(zip(self.parts, other.parts, strict=True)):
            heights = self.heights[block], other.heights[block]
            if len(these) <= WIDE:
                loops.add_gram(kernel, these, those, *heights, triangle, work, total)
            else:
                rows = these.T
                part = gram(self.metric.kernel, rows, rows if these is those else those.T)
                total += part * np.outer(*heights)
        return total

    def gram_triangle(self) -> Array:
        """The lower triangle of the kernel between these points."""
        return self.gram(self, triangle=True)

    def pullback(self, adjoint: Array) -> tuple[Array, Array]:
        """The gradient of Σᵢⱼ adjointᵢⱼ Kᵢⱼ in `places` and `heights`, from a lower triangle."""
        by_place = np.zeros(self.places.shape)
        by_height = np.zeros(self.heights.shape)
        kernel = kernel_number(self.metric.kernel)
        work = np.empty((2, len(adjoint)))
        for block, (start, part) in enumerate(zip(self.starts, self.parts, strict=True)):
            out = by_place[start : start + len(part)], by_height[block]
            loops.gram_pullback(kernel, part, self.heights[block], adjoint, work, *out)
        return by_place, by_height

    def normals(self) -> Array:
        """The spheres' unit normals, shaped like `places`. The last coordinate of each is 1/h."""
        normals = self.places * self.curvatures.repeat(self.sizes, axis=0)
        normals[[start - 1 for start in self.starts]] += 1
        return normals

    def by_axis(self, by_place: Array, by_height: Array) -> Array:
        """A gradient in `places` and `heights`, as one in u. Each block's last row is unused."""
        normals = self.normals()
        by_sphere = by_place * (self.roots / self.heights).repeat(self.sizes, axis=0)
        outward = self.curvatures * self.roots * by_height
        outward -= np.add.reduceat(by_sphere * normals, self.starts, axis=-2)
        return by_sphere + outward.repeat(self.sizes, axis=-2) * normals
