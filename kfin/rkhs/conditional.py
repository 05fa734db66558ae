"""The law of Y given X = x, by the construction of section 5 and by its correction."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd

from kfin.checks import (
    Array,
    Seed,
    as_finite,
    as_matrix,
    check_choice,
    check_count,
    check_fitted,
    check_limit,
    check_result_size,
    column_labels,
)
from kfin.parallel import one_blas_thread
from kfin.results import labelled
from kfin.rkhs.conditional_law import LocalLaw, fit_law
from kfin.rkhs.conditional_mean import Conditions
from kfin.rkhs.kernel_map import KernelMap, standardise
from kfin.rkhs.permutations import transport_permutation
from kfin.rkhs.points import normal_points
from kfin.storage import storable

METHODS = ("residual", "triangular", "paper", "nadaraya_watson")
LATENTS = ("identity", "encoded")
MAX_CONDITIONAL_ROWS = 100_000  # rows that a ConditionalGenerator learns from
MAX_CONDITIONAL_COLUMNS = 20_000  # conditions plus outputs of a ConditionalGenerator

_BLOCK_VALUES = 2**20
_QUADRATURE_POINTS = 1_024


@storable()
class Decoder:
    """The kernel map from latents (eta_x, eta_y) to Y, once they are matched with rows of (X, Y).

    The matching counts a step in eta_x `rigidity` times. As that grows, each row keeps its own
    eta_x, and the transport tends to the triangular one of Knothe and Rosenblatt.
    """

    def __init__(
        self, points: Array, noise: Array, values: Array, rigidity: float, rng: np.random.Generator
    ) -> None:
        held = rigidity * points
        order = transport_permutation(np.hstack([held, noise]), np.hstack([held, values]))
        self.map = KernelMap(np.hstack([points, noise]), values[order], "exponential")
        self.nodes = normal_points(_QUADRATURE_POINTS, values.shape[1], rng)

    def _decode(self, points: Array, noise: Array) -> Array:
        shape = (len(points), *noise.shape[-2:])
        repeated = np.repeat(points, shape[1], axis=0)
        latent = np.hstack([repeated, np.broadcast_to(noise, shape).reshape(len(repeated), -1)])
        return self.map(latent).reshape(shape)

    def mean(self, points: Array) -> Array:
        return self._decode(points, self.nodes).mean(axis=1)

    def covariance(self, points: Array) -> Array:
        values = self._decode(points, self.nodes)
        values -= values.mean(axis=1, keepdims=True)
        return values.transpose(0, 2, 1) @ values / len(self.nodes)

    def sample(self, points: Array, count: int, rng: np.random.Generator) -> Array:
        return self._decode(points, rng.standard_normal((len(points), count, self.nodes.shape[1])))


@storable()
class ConditionalGenerator:
    r"""Draw from the law of Y given X = x, as :math:`y = D(\eta_x, \eta_y)`.

    :math:`\eta_x` is the latent of x and :math:`\eta_y` is noise. Draws have the conditional law
    only if the noise that the decoder D pairs with a row of the data is independent of its x.

    Parameters
    ----------
    method : {"residual", "triangular", "paper", "nadaraya_watson"}
        "residual" takes out kernel estimates of the conditional mean and scale, then draws a
        residual from the rows near x. Each of the three steps is cross-validated, and dropped
        unless it predicts left-out rows clearly better: where X tells nothing, the law is the
        marginal one. "paper" is section 5 as written: D interpolates a free transport of the
        latents to (X, Y), so the noise absorbs part of the condition. "triangular" is the same with
        a transport that holds x in place. Both interpolate, with no smoothing, and are here for
        comparison. "nadaraya_watson" draws rows near x, with a cross-validated bandwidth.
    latent : {"identity", "encoded"}
        :math:`\eta_x` is x itself, standardised, or its image under a kernel map that transports X
        to a normal sample.
    rng : seed or numpy.random.Generator
        It also seeds `sample`, unless that is given its own.

    Notes
    -----
    Cross-validation treats the rows as independent. With more than three outputs, they share
    their smoothing, and the shape of the law is judged on three principal components. Outside
    the range of X, the mean fades back towards a constant.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).standard_normal((2, 1000))
    >>> model = ConditionalGenerator(rng=0).fit(x, 0.8 * x + 0.6 * noise)
    >>> model.mean([-1.0, 1.0]).round(1).ravel().tolist()
    [-0.8, 0.8]
    >>> model.sample([-1.0, 1.0], 500, rng=1).shape
    (2, 500, 1)
    """

    def __init__(
        self, method: str = "residual", *, latent: str = "identity", rng: Seed = None
    ) -> None:
        self.method = check_choice(method, "method", METHODS)
        self.latent = check_choice(latent, "latent", LATENTS)
        self.rng = rng

    @one_blas_thread
    def fit(self, X: Any, Y: Any) -> Self:
        """Learn from conditions `X`, (N, Dx) or (N,), and outputs `Y`, (N, Dy) or (N,)."""
        X, Y = _as_columns(X, "X"), _as_columns(Y, "Y")
        inputs, outputs = as_matrix(X, "X", min_rows=3), as_matrix(Y, "Y")
        (count, width), total = inputs.shape, inputs.shape[1] + outputs.shape[1]
        if len(outputs) != count:
            raise ValueError(f"X has {count} rows and Y has {len(outputs)}; pass them in pairs.")
        both_labelled = isinstance(X, pd.DataFrame) and isinstance(Y, pd.DataFrame)
        if both_labelled and not X.index.equals(Y.index):
            raise ValueError(
                "X and Y label their rows differently; align them, or pass X.to_numpy() to pair "
                "the rows by position."
            )
        check_limit(count, "The number of rows", MAX_CONDITIONAL_ROWS, "pass a subsample")
        check_limit(total, "The number of columns", MAX_CONDITIONAL_COLUMNS, "pass fewer")
        self.stream_ = rng = np.random.default_rng(self.rng)
        shuffled = rng.permutation(count)  # so that the first rows can stand for all
        self.conditions_, self.columns_, self.n_rows_ = column_labels(X), column_labels(Y), count
        points, self.x_mean_, self.x_scale_ = standardise(inputs[shuffled])
        values, self.y_mean_, self.y_scale_ = standardise(outputs[shuffled])

        self.encoder_ = None
        interpolates = self.method in ("paper", "triangular")
        if interpolates or self.latent == "encoded":
            normal = normal_points(count, total, rng)
            normal = normal[transport_permutation(points, normal[:, :width])]
        if self.latent == "encoded":
            # The map learns the departure from x, to which it falls back outside the data. With a
            # centre at every row it would also learn the noise of the matching, and lose x.
            centres = min(1 + count // 20, 100)
            self.encoder_ = KernelMap(points, normal[:, :width] - points, "exponential", centres)
            points = points + self.encoder_(points)
        self.law_: Any
        if interpolates:
            rigidity = count**0.25 if self.method == "triangular" else 1.0
            self.law_ = Decoder(points, normal[:, width:], values, rigidity, rng)
        else:
            fit = fit_law if self.method == "residual" else LocalLaw
            self.law_ = fit(Conditions(points), values)
        return self

    def _encode(self, x: Any) -> Array:
        check_fitted(self, "law_")
        width = len(self.x_mean_)
        if isinstance(x, pd.Series) and width > 1:
            x = x.to_frame().T
        elif not isinstance(x, pd.DataFrame) and (x := as_finite(x, "x")).ndim < 2:
            x = x.reshape(-1, 1) if width == 1 else x.reshape(1, -1)
        points = as_matrix(x, "x", columns=self.conditions_, width=width) - self.x_mean_
        points /= np.where(self.x_scale_, self.x_scale_, np.inf)
        return points if self.encoder_ is None else points + self.encoder_(points)

    def _in_blocks(self, points: Array, work: Callable[[Array], Array], *shape: int) -> Array:
        check_result_size(len(points), *shape)
        result = np.empty((len(points), *shape))
        load = max(self.n_rows_, _QUADRATURE_POINTS) * shape[-1] + result[0].size
        size = max(1, _BLOCK_VALUES // load)
        for start in range(0, len(points), size):
            result[start : start + size] = work(points[start : start + size])
        return result

    def sample(self, x: Any, n: int, rng: Seed = None) -> Array:
        """`n` draws for each row of the (M, Dx) conditions `x`: (M, n, Dy), in the order of Y."""
        points, n = self._encode(x), check_count(n, "n")
        generator = self.stream_ if rng is None else np.random.default_rng(rng)
        draws = self._in_blocks(
            points, lambda block: self.law_.sample(block, n, generator), n, len(self.y_mean_)
        )
        draws *= self.y_scale_
        draws += self.y_mean_
        return draws

    def mean(self, x: Any) -> Any:
        """E[Y | X = x] with no sampling noise: (M, Dy), a DataFrame if Y had labels."""
        means = self._in_blocks(self._encode(x), self.law_.mean, len(self.y_mean_))
        means = means * self.y_scale_ + self.y_mean_
        if self.columns_ is None:
            return means
        has_rows = isinstance(x, pd.DataFrame) or (
            isinstance(x, pd.Series) and len(x) == len(means)
        )
        return labelled(means, x.index if has_rows else None, self.columns_)

    def covariance(self, x: Any) -> Array:
        """Cov[Y | X = x] with no sampling noise: (M, Dy, Dy), in the order of Y."""
        points, scale = self._encode(x), self.y_scale_
        matrices = self._in_blocks(points, self.law_.covariance, len(scale), len(scale))
        matrices *= np.outer(scale, scale)
        return matrices


def _as_columns(values: Any, name: str) -> Any:
    if isinstance(values, pd.Series | pd.DataFrame):
        return pd.DataFrame(values)
    array = as_finite(values, name)
    return array[:, None] if array.ndim == 1 else array
