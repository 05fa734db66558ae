"""Kernel ridge regression on noisy rows, and the left-out errors by which every fit is judged."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri

from kfin.arrays import Array, Indices
from kfin.rkhs.kernels import profile, squared_distances
from kfin.rkhs.scaling import standardised
from kfin.rkhs.solve import pick_centres

_CENTRES = (100, 400)  # the fewest and the most
_BASIS_VALUES = 2_000_000  # rows times centres: 16 MB for each length scale
_LENGTH_SCALES = 3.0 ** np.arange(1, -4, -1)  # per root of the number of columns
_PENALTIES = np.logspace(1, -9, 31)  # per unit of the largest eigenvalue
_LINEAR_COLUMNS = 32  # with more, the widest kernel is as straight as a line, and cheaper
_FACTORS = 3  # leading factors of many targets, by power iteration, that are screened as well
_FALSE_ALARMS = 0.002  # the chance that the screen keeps a column of noise
STANDARD_ERRORS = 1.5  # by which a gain must exceed 0: a slope then has a t statistic above 3
_OLDEST_WEIGHT = 0.25  # of the newest row's, in a scale along dates: markets drift
_FEWEST_BLOCKS, _LONGEST_BLOCK = 20, 64  # enough for a standard error; a quarter of daily rows
_WILD = 3  # standard deviations, past which a target counts no more in the screen
_NEIGHBOUR, _SPACINGS = 5, 1.5  # a length scale spans so many distances to that nearest point


def is_gain(gains: np.ndarray, standard_errors: float = STANDARD_ERRORS) -> bool:
    """Whether independent gains of a model on left-out rows are too steady to be luck."""
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(len(gains) - 1) + 1e-12)


class Conditions:
    """Standardised (N, D) conditions, and what every fit to them can share.

    Where each row resembles the next, as dates do, neighbours would give a left-out row away, so
    rows are left out in blocks, and later ones have a higher `recency`. A table that is merely
    sorted is not of that kind.
    """

    def __init__(self, points: Array, rng: np.random.Generator) -> None:
        self.points, self.shuffled = points, rng.permutation(len(points))
        steps = np.diff(points, axis=0)
        sizes = np.einsum("nd,nd->d", steps, steps) / len(steps)  # 2 - 2 × the autocorrelation
        steps = steps[:, (sizes > 0) & (sizes < 1)]
        is_serial = steps.size and ((steps > 0).any(axis=0) & (steps < 0).any(axis=0)).all()
        longest = _LONGEST_BLOCK if is_serial else 1
        self.block = int(np.clip(len(points) // _FEWEST_BLOCKS, 1, longest))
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
        blocks = np.bincount(self.shuffled[: len(gains)] // self.block, gains)
        return is_gain(gains, margin) and (self.block == 1 or is_gain(blocks, margin))

    def is_closer(self, errors: Array, rival: Array, margin: float = STANDARD_ERRORS) -> bool:
        """Whether (N, P) left-out errors are smaller than a rival's by `margin` standard errors.

        The gain is the squared gap between the two fits, plus a term that luck decides.
        """
        gap = rival - errors
        luck = 2 * np.einsum("np,np->n", gap, errors)[self.shuffled]
        return self.is_gain(luck + np.vdot(gap, gap) / len(gap), margin)

    def column_sets(self, targets: Array) -> list[Indices]:
        """The columns that some target visibly depends on, lest noise drown them; then all."""
        width = self.points.shape[1]
        everything = np.arange(width)
        if width == 1:
            return [everything]
        tamed = standardised(standardised(targets).clip(-_WILD, _WILD)).astype(np.float32)
        if tamed.shape[1] > _FACTORS:  # a faint effect on many targets shows in their factors
            factors = tamed[:, :: tamed.shape[1] // _FACTORS][:, :_FACTORS]
            for _ in range(3):
                factors = np.linalg.qr(tamed @ (tamed.T @ factors))[0]
            tamed = np.hstack([tamed, factors * np.float32(len(tamed) ** 0.5)])
        scores = np.abs(tamed.T @ self._probes)  # standard normal where there is no dependence
        threshold = -ndtri(_FALSE_ALARMS / 2 / scores.size)
        relevant = np.flatnonzero(scores.reshape(-1, width).max(axis=0) > threshold)
        return [relevant, everything] if 0 < len(relevant) < width else [everything]

    def bases(self, columns: Indices) -> list["Basis"]:
        """A straight line, then a kernel of each length scale down to the points' spacing."""
        if (key := columns.tobytes()) not in self._bases:
            self._bases[key] = list(self._build_bases(columns))
        return self._bases[key]

    def _build_bases(self, columns: Indices) -> Iterator["Basis"]:
        points = self.points[:, columns]
        rows = self.shuffled[: np.clip(_BASIS_VALUES // len(points), *_CENTRES)]
        straight = points if len(columns) <= _LINEAR_COLUMNS else points[:, :0]
        if straight.size:
            yield Basis(columns, np.inf, rows[:0], np.empty((0, 0)), straight)
        squared = squared_distances(points, points[rows])
        near = min(_NEIGHBOUR, len(points) - 1)
        spacing = np.sqrt(np.median(np.partition(squared[:, :32], near, axis=0)[near]))
        scales = _LENGTH_SCALES * np.sqrt(len(columns))
        for scale in scales[scales >= min(_SPACINGS * spacing, scales[0])]:
            gram = profile("gaussian", squared / scale**2)
            kept, factor = pick_centres(gram[rows], 1e-9)
            curved = solve_triangular(factor, gram[:, kept].T, trans="T", check_finite=False)
            yield Basis(columns, scale, rows[kept], factor, np.hstack([curved.T, straight]))


class Basis:
    """The (N, K) features of a Gaussian kernel at the rows `centres`, then any straight ones."""

    def __init__(
        self, columns: Indices, scale: float, centres: Indices, factor: Array, features: Array
    ) -> None:
        self.columns, self.scale, self.centres = columns, scale, centres
        self.factor, self.features = factor, features
        self._unweighted = self._eigenfunctions(np.ones(len(features)))

    def _eigenfunctions(self, weights: Array) -> tuple[Array, Array, Array]:
        centred = self.features - weights @ self.features / len(weights)
        centred *= np.sqrt(weights)[:, None]
        variances, axes = np.linalg.eigh(centred.T @ centred)
        kept = variances > 1e-12 * max(variances[-1], 1.0)
        axes = axes[:, kept] / np.sqrt(variances[kept])
        return variances[kept], axes, centred @ axes

    def ridge(self, targets: Array, weights: Array, block: int) -> tuple[Array, Array]:
        """Slopes on the features, with the likeliest penalty, and the errors on left-out blocks.

        `targets` are centred and, like the errors, multiplied by the roots of the row `weights`.
        """
        is_weighted = (weights != 1).any()
        variances, axes, functions = (
            self._eigenfunctions(weights) if is_weighted else self._unweighted
        )
        count, loadings = len(targets), functions.T @ targets
        power = np.einsum("kp,kp->k", loadings, loadings)
        shares = variances / (variances + _PENALTIES[:, None] * variances.max(initial=0.0))
        unexplained = max(np.vdot(targets, targets) - power.sum(), 1e-300) + (1 - shares) @ power
        deviances = (count - 1) * np.log(unexplained) - np.log1p(-shares).sum(axis=1)
        share = shares[deviances.argmin()]
        loadings *= share[:, None]
        roots = functions * np.sqrt(share)
        return axes @ loadings, left_out(targets - functions @ loadings, roots, weights, block)


def left_out(residuals: Array, roots: Array, weights: Array, block: int) -> np.ndarray:
    """The errors of refitting without each block, for a weighted mean plus the smoother R R'."""
    count = len(residuals)
    if block == 1:
        leverage = weights / count + np.einsum("nk,nk->n", roots, roots)
        return residuals / (1 - leverage)[:, None].clip(1e-12)
    roots, residuals = (
        np.pad(table, ((0, -count % block), (0, 0))).reshape(-1, block, table.shape[1])
        for table in (np.c_[roots, np.sqrt(weights / count)], residuals)
    )
    rest = (1 + 1e-12) * np.eye(block) - roots @ roots.transpose(0, 2, 1)
    return np.linalg.solve(rest, residuals).reshape(-1, residuals.shape[2])[:count]
