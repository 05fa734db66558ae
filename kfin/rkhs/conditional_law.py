"""Laws of Y given X made by reweighting the sample: Nadaraya-Watson, alone or on residuals."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh

from kfin.checks import Array
from kfin.rkhs.conditional_mean import ConditionalMean, Conditions, fit_mean, is_gain
from kfin.rkhs.kernel_map import standardise
from kfin.rkhs.kernels import profile, squared_distances
from kfin.storage import storable

_FEW_OUTPUTS = 3  # up to here each output has its own smoothing, and a density can be estimated
_VALIDATED_ROWS = 1_500
_BANDWIDTHS = 0.55 ** np.arange(7)  # per root of the number of columns
_BLURS = np.array([0.02, 0.05, 0.12, 0.25, 0.5])
_LARGEST_BLUR = 0.25
_NEIGHBOURS = 20
_SMALLEST_SCALE = 0.15  # of the average


def _reach(squared: Array) -> Array:
    """What is added to the squared bandwidth so that a remote condition still has neighbours."""
    last = min(_NEIGHBOURS, squared.shape[1] - 1)
    return np.partition(squared, last, axis=1)[:, last, None] / 4


def _leading_components(values: Array) -> tuple[Array, float]:
    """Up to three whitened principal components, and the log of the volume that they divide by."""
    standard, _, deviation = standardise(values)
    wide = standard.shape[1] > len(standard)
    square = standard @ standard.T if wide else standard.T @ standard
    top = max(len(square) - _FEW_OUTPUTS, 0), len(square) - 1
    variances, axes = eigh(square, subset_by_index=top, check_finite=False)
    kept = variances > 1e-10 * len(values)
    components = standardise(axes[:, kept] if wide else standard @ axes[:, kept])[0]
    volume = (
        np.log(variances[kept] / len(values)).sum() / 2 + np.log(deviation[deviation > 0]).sum()
    )
    return components, volume


@storable()
class LocalLaw:
    """Row i of `values` has a probability proportional to k(x, x_i), and draws are blurred.

    The columns, bandwidth and blur give left-out rows their highest likelihood, `log_density`.
    Without a clear gain from x no column is used, and this is the marginal law.
    """

    def __init__(self, conditions: Conditions, values: Array) -> None:
        self.values, self.columns, self.bandwidth = values, np.arange(0), np.inf
        components, volume = _leading_components(values)
        tested = components[:_VALIDATED_ROWS]
        count, width = tested.shape
        self.blur, self.log_density = 0.0, np.zeros(count)
        if width:
            self._validate(conditions, components)
            self.log_density -= volume
        self.points = conditions.points[:, self.columns]

    def _validate(self, conditions: Conditions, components: Array) -> None:
        tested = components[:_VALIDATED_ROWS]
        count, width = tested.shape
        apart = squared_distances(tested, tested)
        bumps = np.stack([profile("gaussian", apart / b**2) for b in _BLURS], axis=1)
        heights = (np.sqrt(2 * np.pi) * _BLURS) ** -width
        # A heavy-tailed floor keeps one outlier from setting the smoothing for all.
        floor = (1 + (tested**2).sum(axis=1, keepdims=True)) ** (-(width + 1) / 2) / count

        def score(weights: Array) -> tuple[Array, float]:
            np.fill_diagonal(weights, 0.0)
            density = (bumps @ weights[:, :, None])[:, :, 0] / weights.sum(axis=1, keepdims=True)
            logs = np.log(density * heights + floor)
            best = logs.sum(axis=0).argmax()
            return logs[:, best], min(_BLURS[best], _LARGEST_BLUR)

        marginal, self.blur = score(np.ones((count, count)))
        self.log_density = marginal
        first, second = np.triu_indices(width)
        shapes = [components, np.cos(2 * components), components[:, first] * components[:, second]]
        for columns in conditions.column_sets(np.hstack(shapes)):
            points = conditions.points[:count, columns]
            squared = squared_distances(points, points)
            reach = _reach(squared)
            bandwidths = _BANDWIDTHS * np.sqrt(len(columns))
            for bandwidth in bandwidths[bandwidths**2 > min(np.median(reach) / 2, 0.99)]:
                logs, blur = score(profile("gaussian", squared / (bandwidth**2 + reach)))
                if logs.sum() > self.log_density.sum() and is_gain(logs - marginal):
                    self.log_density, self.blur, self.columns = logs, blur, columns
                    self.bandwidth = bandwidth * (count / len(components)) ** (
                        1 / (4 + len(columns))
                    )

    def _weights(self, points: Array) -> Array:
        """(len(points), N), or one row for all if the conditions do not matter."""
        if not self.columns.size:
            return np.full((1, len(self.values)), 1 / len(self.values))
        squared = squared_distances(points[:, self.columns], self.points)
        weights = profile("gaussian", squared / (self.bandwidth**2 + _reach(squared)))
        return weights / weights.sum(axis=1, keepdims=True)

    def mean(self, points: Array) -> Array:
        return self._weights(points) @ self.values

    def covariance(self, points: Array) -> Array:
        weights = self._weights(points)
        centred = (self.values - (weights @ self.values)[:, None]) * np.sqrt(weights)[:, :, None]
        return centred.transpose(0, 2, 1) @ centred

    def sample(self, points: Array, count: int, rng: np.random.Generator) -> Array:
        """Blur a row by the difference of two others, in a mix that keeps mean and covariance."""
        weights, size = self._weights(points), len(self.values)
        if self.columns.size:
            offsets = np.arange(len(points))[:, None]
            levels = rng.random((3, len(points), count)) + offsets
            rows = np.searchsorted(np.cumsum(weights), levels) - size * offsets
            rows = rows.clip(0, size - 1)
        else:
            rows = rng.integers(size, size=(3, len(points), count))
        kept = np.sqrt(1 - self.blur**2)
        draws = self.values.take(rows[1], axis=0) - self.values.take(rows[2], axis=0)
        draws *= self.blur / np.sqrt(2)
        draws += (kept * self.values).take(rows[0], axis=0)
        draws += (1 - kept) * (weights @ self.values)[:, None]
        return draws


def _fit_mean_and_scale(
    conditions: Conditions, values: Array, weights: Array | None = None
) -> tuple[ConditionalMean, ConditionalMean, Array, Array]:
    """Both models, and for each row left out, its error and its scale."""
    mean, errors = fit_mean(conditions, values, weights)
    scale, misses = fit_mean(conditions, np.abs(errors), weights)
    scales = np.abs(errors) - misses
    if weights is None and values.shape[1] == 1 and scale.columns.size:
        # Once more, now that it is known which rows are the precise ones.
        floor = 2 * _SMALLEST_SCALE * np.abs(errors).mean()
        return _fit_mean_and_scale(conditions, values, np.maximum(scales[:, 0], floor) ** -2)
    return mean, scale, errors, scales


def _predict(models: Sequence[ConditionalMean], points: Array) -> Array:
    return np.hstack([model(points) for model in models])


@storable()
class ResidualLaw:
    """m(x) + s(x) z, with kernel estimates m and s, and z from the local law of the residuals."""

    def __init__(self, conditions: Conditions, values: Array) -> None:
        groups = np.hsplit(values, values.shape[1]) if values.shape[1] <= _FEW_OUTPUTS else [values]
        fits = [_fit_mean_and_scale(conditions, group) for group in groups]
        self.means, self.scales = [fit[0] for fit in fits], [fit[1] for fit in fits]
        errors, scales = np.hstack([fit[2] for fit in fits]), np.hstack([fit[3] for fit in fits])
        size = np.abs(errors).mean(axis=0)
        self.smallest_scale = np.where(size, _SMALLEST_SCALE * size, 1.0)
        scales = np.maximum(scales, self.smallest_scale)
        residuals = errors / scales
        self.noise = LocalLaw(conditions, residuals - residuals.mean(axis=0))
        self.log_density = self.noise.log_density - np.log(scales[:_VALIDATED_ROWS]).sum(axis=1)

    def _scale(self, points: Array) -> Array:
        return np.maximum(_predict(self.scales, points), self.smallest_scale)

    def mean(self, points: Array) -> Array:
        return _predict(self.means, points) + self._scale(points) * self.noise.mean(points)

    def covariance(self, points: Array) -> Array:
        scale = self._scale(points)
        return scale[:, :, None] * self.noise.covariance(points) * scale[:, None]

    def sample(self, points: Array, count: int, rng: np.random.Generator) -> Array:
        draws = self.noise.sample(points, count, rng)
        draws *= self._scale(points)[:, None]
        draws += _predict(self.means, points)[:, None]
        return draws


def fit_law(conditions: Conditions, values: Array) -> ResidualLaw | LocalLaw:
    """The residual law, unless plain reweighting is clearly likelier.

    That happens where x moves probability between modes that themselves stay put.
    """
    law = ResidualLaw(conditions, values)
    if values.shape[1] <= _FEW_OUTPUTS and law.noise.columns.size:
        plain = LocalLaw(conditions, values)
        if is_gain(plain.log_density - law.log_density):
            return plain
    return law
