r"""Kernel ridge regression on Nyström features, and the cross-validation that judges every fit.

The features of a Gaussian kernel at a few centres are diagonalised once. The ridge penalty is then
chosen by marginal likelihood at no further cost, and the errors of leaving out each row, or each
block of dates, follow in closed form from the smoother :math:`H`: :math:`(I - H_{bb})^{-1} r_b`.
A more flexible fit must beat a plainer one by some standard errors of that comparison, in the
spirit of the one-standard-error rule.

References
----------
Williams and Seeger (2001), Using the Nyström method to speed up kernel machines.
Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning, section 7.10.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas
from scipy.special import ndtri

from kfin.arrays import Array, Indices
from kfin.rkhs.kernels import gram, squared_distances
from kfin.rkhs.scaling import standardised
from kfin.rkhs.solve import pick_centres

STANDARD_ERRORS = 1.5  # by which a gain must exceed 0: a slope then has a t statistic above 3

_CENTRES = 50  # enough for most noisy data, and a fit costs their square
_MOST_CENTRES = 400  # for a fit that has used those up
_LENGTH_SCALES = 3.0 ** np.arange(1, -4, -1)  # per root of the number of columns
_PENALTIES = np.logspace(1, -9, 31)  # per unit of the largest eigenvalue
_LINEAR_COLUMNS = 32  # with more, the widest kernel is as straight as a line, and cheaper
_FALSE_ALARMS = 0.002  # the chance that the screen keeps a column of noise
_OLDEST_WEIGHT = 0.25  # of the newest row's, in a scale along dates: markets drift
_LONGEST_BLOCK = 64  # rows: a quarter of a year of days


def is_gain(gains: np.ndarray, standard_errors: float = STANDARD_ERRORS) -> bool:
    """Whether the mean of independent gains exceeds 0 by so many `standard_errors`."""
    mean = gains.sum() / len(gains)
    centred = gains - mean
    standard_error = math.sqrt(centred @ centred / len(gains) / (len(gains) - 1))
    return bool(mean > standard_errors * standard_error + 1e-12)


class Conditions:
    """Standardised (N, D) conditions, and what every fit to them can share.

    Where each row resembles the next, as dates do, neighbours would give a left-out row away, so
    rows are left out in blocks, and later ones have a higher `recency`. A table that is merely
    sorted is not of that kind.
    """

    def __init__(self, points: Array, rng: np.random.Generator) -> None:
        self.points = points
        self.shuffled = rng.permutation(len(points))
        steps = np.diff(points, axis=0)
        sizes = np.einsum("nd,nd->d", steps, steps) / len(steps)  # 2 - 2 × the autocorrelation
        steps = steps[:, (sizes > 0) & (sizes < 1)]
        is_serial = steps.size and ((steps > 0).any(axis=0) & (steps < 0).any(axis=0)).all()
        longest = _LONGEST_BLOCK if is_serial else 1
        self.block = int(np.clip(len(points) // 20, 1, longest))  # 20 give a standard error
        self.recency = np.geomspace(_OLDEST_WEIGHT if is_serial else 1, 1, len(points))
        squashed = (points / np.sqrt(1 + points**2)).astype(np.float32)  # enough for a screen
        even = 2 * squashed**2 - 1
        # The first four Chebyshev polynomials of each column.
        probes = np.hstack([squashed, even, squashed * (2 * even - 1), 2 * even**2 - 1])
        probes -= probes.mean(axis=0)
        self._probes = probes / (np.sqrt(np.einsum("nd,nd->d", probes, probes)) + 1e-3)
        self._bases: dict[bytes, list[Basis]] = {}

    def is_gain(self, gains: Array, margin: float = STANDARD_ERRORS) -> bool:
        """`is_gain` both by rows and by blocks, for gains on the first of the `shuffled` rows."""
        if not is_gain(gains, margin):
            return False
        blocks = self.shuffled[: len(gains)] // self.block
        return self.block == 1 or is_gain(np.bincount(blocks, gains), margin)

    def is_closer(self, errors: Array, rival: Array, margin: float = STANDARD_ERRORS) -> bool:
        """Whether (N, P) left-out errors are smaller than a rival's by `margin` standard errors.

        The gain in squared error is the squared gap between the two fits, plus a cross term. Only
        the cross term is taken to be random.
        """
        gap = rival - errors
        cross_term = 2 * np.einsum("np,np->n", gap, errors)[self.shuffled]
        return self.is_gain(cross_term + np.vdot(gap, gap) / len(gap), margin)

    def column_sets(self, targets: Array) -> list[Indices]:
        """The sets of columns to try: the `relevant` ones alone, and then all."""
        everything = np.arange(self.points.shape[1])
        relevant = self.relevant(targets) if len(everything) > 1 else everything
        return [relevant, everything] if 0 < len(relevant) < len(everything) else [everything]

    def relevant(self, targets: Array) -> Indices:
        """The columns on which some winsorised target visibly depends, by a Bonferroni test."""
        winsorised = standardised(standardised(targets).clip(-3, 3)).astype(np.float32)
        # A faint effect on many targets shows in their three main factors.
        if winsorised.shape[1] > 3:
            factors = winsorised[:, :: winsorised.shape[1] // 3][:, :3]
            for _ in range(3):  # power iteration
                factors = np.linalg.qr(winsorised @ (winsorised.T @ factors))[0]
            winsorised = np.hstack([winsorised, factors * np.float32(len(winsorised) ** 0.5)])
        scores = np.abs(winsorised.T @ self._probes)  # standard normal where there is no dependence
        threshold = -ndtri(_FALSE_ALARMS / 2 / scores.size)
        by_column = scores.reshape(-1, self.points.shape[1]).max(axis=0)
        return np.flatnonzero(by_column > threshold)

    def bases(self, columns: Indices) -> list["Basis"]:
        """A straight line, then a kernel of each length scale down to the points' spacing."""
        key = columns.tobytes()
        if key not in self._bases:
            points = self.points[:, columns]
            fifth = min(5, len(points) - 1)
            squared = np.partition(squared_distances(points[self.shuffled[:32]], points), fifth)
            spacing = np.sqrt(np.median(squared[:, fifth]))  # to the fifth nearest neighbour
            scales = _LENGTH_SCALES * np.sqrt(len(columns))
            scales = scales[scales >= min(1.5 * spacing, scales[0])]
            line = Basis(columns, np.inf, columns[:0], np.empty((0, 0)), points)
            kernels = [self._kernel_basis(columns, scale, _CENTRES) for scale in scales]
            self._bases[key] = [line, *kernels] if len(columns) <= _LINEAR_COLUMNS else kernels
        return self._bases[key]

    def enriched(self, basis: "Basis") -> "Basis":
        """The same kernel on as many centres as can be afforded."""
        count = np.clip(2_000_000 // len(self.points), 2 * _CENTRES, _MOST_CENTRES)  # 16 MB
        return self._kernel_basis(basis.columns, basis.scale, count)

    def _kernel_basis(self, columns: Indices, scale: float, count: int) -> "Basis":
        points = self.points[:, columns]
        rows = self.shuffled[:count]
        kernels = gram("gaussian", points / scale, points[rows] / scale)
        kept, factor = pick_centres(kernels[rows], 1e-7)
        curved = blas.dtrsm(1.0, factor, kernels.take(kept, axis=1).T, trans_a=True).T
        features = np.hstack([curved, points]) if len(columns) <= _LINEAR_COLUMNS else curved
        return Basis(columns, scale, rows[kept], factor, features)


class Ridge(NamedTuple):
    """The slopes on the features, the errors on left-out blocks, and the degrees of freedom."""

    slopes: Array
    errors: Array
    freedom: float


@dataclass(frozen=True)
class Basis:
    """The (N, K) features of a Gaussian kernel at the rows `centres`, then any straight ones."""

    columns: Indices
    scale: float
    centres: Indices
    factor: Array
    features: Array

    def holds_back(self, fit: Ridge) -> bool:
        """Whether more centres may help: the degrees of freedom pass half of a full set."""
        return len(self.centres) == _CENTRES and fit.freedom > _CENTRES / 2

    @cached_property
    def _unweighted(self) -> tuple[Array, Array, Array]:
        return self._eigenfunctions(np.ones(len(self.features)))

    def _eigenfunctions(self, weights: Array) -> tuple[Array, Array, Array]:
        """The weighted features' variances, their whitening axes, and the scores on those."""
        centred = self.features - weights @ self.features / len(weights)
        centred *= np.sqrt(weights)[:, None]
        variances, axes = np.linalg.eigh(centred.T @ centred)
        kept = variances > 1e-12 * max(variances[-1], 1.0)
        axes = axes[:, kept] / np.sqrt(variances[kept])
        return variances[kept], axes, centred @ axes

    def ridge(self, targets: Array, weights: Array, block: int) -> Ridge:
        """The fit with the likeliest penalty.

        `targets` are centred and, like the errors, multiplied by the roots of the row `weights`.
        """
        is_weighted = (weights != 1).any()
        variances, axes, scores = self._eigenfunctions(weights) if is_weighted else self._unweighted
        loadings = scores.T @ targets
        power = np.einsum("kp,kp->k", loadings, loadings)
        shares = variances / (variances + _PENALTIES[:, None] * variances.max(initial=0.0))
        unexplained = max(np.vdot(targets, targets) - power.sum(), 1e-300) + (1 - shares) @ power
        deviances = (len(targets) - 1) * np.log(unexplained) - np.log1p(-shares).sum(axis=1)
        share = shares[deviances.argmin()]
        loadings *= share[:, None]
        errors = left_out(targets - scores @ loadings, scores * np.sqrt(share), weights, block)
        return Ridge(slopes=axes @ loadings, errors=errors, freedom=share.sum())


def left_out(residuals: Array, roots: Array, weights: Array, block: int) -> np.ndarray:
    """The errors of refitting without each block, for a weighted mean plus the smoother R R'.

    R is `roots`, of shape (N, K).
    """
    count = len(residuals)
    if block == 1:
        leverage = weights / count + np.einsum("nk,nk->n", roots, roots)
        return residuals / np.maximum(1 - leverage, 1e-12)[:, None]

    def in_blocks(table: Array) -> Array:
        padding = np.zeros((-count % block, table.shape[1]))
        return np.concatenate([table, padding]).reshape(-1, block, table.shape[1])

    roots = in_blocks(np.column_stack([roots, np.sqrt(weights / count)]))
    rest = (1 + 1e-12) * np.eye(block) - roots @ roots.transpose(0, 2, 1)
    return np.linalg.solve(rest, in_blocks(residuals)).reshape(-1, residuals.shape[1])[:count]
