"""Conditional sampling of Y given X = x, by the paper's construction and by its correction.

The paper transports normal latents to the pairs (X, Y), and decodes the latent of x beside fresh
noise. A free transport lets that noise absorb part of the condition. A Knothe-Rosenblatt, or
triangular, transport does not. The default needs none: it is the location-scale model of
`distributions`, which also smooths noisy data.

References
----------
LeFloch, Mercier and Miryusupov (2024), Extrapolation and generative algorithms for three
applications in finance, arXiv:2404.13355, section 5.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd

from kfin.arrays import (
    Array,
    Kinds,
    Table,
    as_finite,
    as_matrix,
    check_kinds,
    column_labels,
    labelled,
    match_rows,
    stated_discrete,
)
from kfin.checks import check_choice, check_count, check_limit, check_result_size
from kfin.dates import as_dates
from kfin.parallel import blocks, one_blas_thread
from kfin.results import Model, check_fitted, once_fitted
from kfin.rkhs.conditioning.distributions import (
    LocalDistribution,
    ResidualDistribution,
    fit_distribution,
    fit_local,
)
from kfin.rkhs.conditioning.ridge import Conditions
from kfin.rkhs.kernel_map import KernelMap, check_point_count
from kfin.rkhs.levels import few_values, snap
from kfin.rkhs.permutations import transport_permutation
from kfin.rkhs.points import normal_points
from kfin.rkhs.scaling import Scaling
from kfin.seeds import Seed, as_stream, check_seed
from kfin.storage import storable

METHODS = ("residual", "triangular", "paper", "nadaraya_watson")
LATENTS = ("identity", "encoded")
MAX_CONDITIONAL_ROWS = 100_000  # rows that a ConditionalGenerator learns from
MAX_CONDITIONAL_COLUMNS = 20_000  # conditions plus outputs of a ConditionalGenerator

_BLOCK_VALUES = 2**20  # of working memory: 8 MB
_QUADRATURE_POINTS = 1_024  # Sobol points, for a decoder's moments to about 1%
_HOLDING = 0.25  # a triangular transport scales x by the number of rows to this power
_ROWS_PER_CENTRE = 20  # of the encoder: few enough centres to smooth the matching
_MOST_CENTRES = 100
_SKEWED = 0.5  # the skewness of a lognormal distribution whose deviation is a sixth of its mean


@storable()
@dataclass(frozen=True, eq=False)
class Decoder:
    """The kernel map from latents (eta_x, eta_y) to Y, and the eta_y that its moments sum over."""

    map: KernelMap
    nodes: Annotated[Array, "Q P"]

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
class ConditionalGenerator(Model):
    r"""Draw from the distribution of Y given X = x, as :math:`y = D(\eta_x, \eta_y)`.

    :math:`\eta_x` is the latent of x and :math:`\eta_y` is noise. Draws have the conditional
    distribution only if the noise that the decoder D pairs with a row is independent of its x.

    Parameters
    ----------
    method : {"residual", "triangular", "paper", "nadaraya_watson"}
        "residual" takes out kernel estimates of the conditional mean and scale, then draws a
        residual from the rows near x. Each of the three steps is cross-validated, and dropped
        unless it predicts left-out rows clearly better: where X tells nothing, the distribution is
        the marginal one. "paper" is section 5 as written: D interpolates a free transport of the
        latents to (X, Y), so the noise absorbs part of the condition. "triangular" is the same with
        a transport that holds x in place. Both interpolate, with no smoothing, and are here for
        comparison. "nadaraya_watson" draws rows near x, with a cross-validated bandwidth.
    latent : {"identity", "encoded"}
        :math:`\eta_x` is x itself, standardised, or its image under a kernel map that transports X
        to a normal sample.
    kinds : dict, optional
        By column of Y, "discrete" (or "flag", "code") keeps the values that were seen, and
        "continuous" (or any kind of `PathModel`) does not. Other columns keep them if they have
        few, unless those are evenly spaced, as a rounded number's are.
    rng : seed or numpy.random.Generator
        It also seeds `sample`, unless that is given its own.

    Notes
    -----
    Beyond the range of X, mean and scale keep their trend. An output that is never negative and is
    skewed to the right, such as a volatility, stays so, and a flag keeps its values. Rows that
    resemble their neighbours, as dates do, are left out in blocks and the later ones count for
    more, so pass them dated or in order. More than three outputs share their smoothing, and their
    distribution's shape is judged on three principal components.

    Examples
    --------
    >>> import numpy as np
    >>> from kfin import ConditionalGenerator
    >>> x, noise = np.random.default_rng(0).standard_normal((2, 1000))
    >>> model = ConditionalGenerator(rng=0).fit(x, 0.8 * x + 0.6 * noise)
    >>> model.mean([-1.0, 1.0]).round(1).ravel().tolist()
    [-0.8, 0.8]
    >>> model.sample([-1.0, 1.0], 500, rng=1).shape
    (2, 500, 1)
    """

    conditions_: list[Hashable] | None
    columns_: list[Hashable] | None
    n_rows_: int
    x_scaling_: Scaling
    y_scaling_: Scaling
    lowest_: Array
    levels_: dict[int, Array]
    encoder_: KernelMap | None
    distribution_: ResidualDistribution | LocalDistribution | Decoder
    stream_: np.random.Generator
    _renamed = {"law_": "distribution_"}

    def __init__(
        self,
        method: str = "residual",
        *,
        latent: str = "identity",
        kinds: Kinds | None = None,
        rng: Seed = None,
    ) -> None:
        self.method = check_choice(method, "method", METHODS)
        self.latent = check_choice(latent, "latent", LATENTS)
        self.kinds = check_kinds(kinds)
        self.rng = check_seed(rng)

    @one_blas_thread
    def fit(self, X: Table, Y: Table) -> Self:
        """Learn the conditional distribution.

        Parameters
        ----------
        X : (N,) or (N, Dx) array, Series or DataFrame
            The conditions.
        Y : (N,) or (N, Dy) array, Series or DataFrame
            The outputs. Labelled rows pair by label.

        Returns
        -------
        ConditionalGenerator
            Itself.
        """
        Y = _as_columns(match_rows(Y, X, "Y"), "Y")
        X = _as_columns(X, "X")
        inputs = as_matrix(X, "X", min_rows=3)
        outputs = as_matrix(Y, "Y")
        (count, width) = inputs.shape
        total = inputs.shape[1] + outputs.shape[1]
        if len(outputs) != count:
            raise ValueError(f"X has {count} rows and Y has {len(outputs)}; pass them in pairs.")
        dates = as_dates(X)
        if dates is not None:
            inputs, outputs = (table[dates.argsort(kind="stable")] for table in (inputs, outputs))
        check_limit(count, "The number of rows", MAX_CONDITIONAL_ROWS, "pass a subsample")
        check_limit(total, "The number of columns", MAX_CONDITIONAL_COLUMNS, "pass fewer")
        levels = self._levels(outputs, column_labels(Y), column_labels(X))
        rng = as_stream(self.rng)
        encoder = None
        x_scaling = Scaling.of(inputs)
        y_scaling = Scaling.of(outputs)
        positive = (outputs.min(axis=0) >= 0) & (self.method == "residual")
        skews = np.mean(y_scaling.standardise(outputs)[:, positive] ** 3, axis=0)
        positive[positive] = skews > _SKEWED
        y_scaling.mean[positive] = 0.0
        points = x_scaling.standardise(inputs)
        values = y_scaling.standardise(outputs)

        if self.method in ("paper", "triangular") or self.latent == "encoded":
            check_point_count(count)
            normal = normal_points(count, total, rng)
            normal = normal[transport_permutation(points, normal[:, :width])]
        if self.latent == "encoded":
            # The map learns the departure from x, to which it falls back outside the data. With a
            # centre at every row it would also learn the noise of the matching, and lose x.
            rows = rng.permutation(count)
            centres = min(1 + count // _ROWS_PER_CENTRE, _MOST_CENTRES)
            departures = normal[rows, :width] - points[rows]
            encoder = KernelMap(points[rows], departures, "exponential", centres)
            points = points + encoder(points)
        if self.method == "residual":
            self.distribution_ = fit_distribution(Conditions(points, rng), values, positive)
        elif self.method == "nadaraya_watson":
            self.distribution_ = fit_local(Conditions(points, rng), values)[0]
        else:
            # As a step in x counts for more, each row keeps its own x: the Knothe-Rosenblatt map.
            held = points * count ** (_HOLDING * (self.method == "triangular"))
            noise = normal[:, width:]
            order = transport_permutation(np.hstack([held, noise]), np.hstack([held, values]))
            decoder = KernelMap(np.hstack([points, noise]), values[order], "exponential")
            self.distribution_ = Decoder(
                decoder, normal_points(_QUADRATURE_POINTS, total - width, rng)
            )
        self.conditions_ = column_labels(X)
        self.columns_ = column_labels(Y)
        self.n_rows_ = count
        self.x_scaling_ = x_scaling
        self.y_scaling_ = y_scaling
        self.encoder_ = encoder
        self.lowest_ = np.where(positive, outputs.min(axis=0) / 1e3, -np.inf)
        self.stream_ = rng
        self.levels_ = levels
        return self

    def _levels(
        self, outputs: Array, columns: list[Hashable] | None, conditions: list[Hashable] | None
    ) -> dict[int, Array]:
        """The values of the discrete outputs. `kinds` may name conditions too, to no effect."""
        places = range(outputs.shape[1])
        labels = [*(columns or places)]
        others = [name for name in conditions or [] if name not in labels]
        stated = stated_discrete(self.kinds, labels + others)
        if self.method != "residual":  # the methods that are here for comparison guess nothing
            stated = dict.fromkeys(places, False) | stated
        return few_values(outputs, stated=stated)

    @once_fitted
    def summary(self) -> pd.DataFrame:
        """The conditions that each output's mean, scale and noise depend on.

        Returns
        -------
        DataFrame
            A row per output, which also says whether it is kept positive.
        """
        names = pd.Index(self.conditions_ or range(len(self.x_scaling_.mean)))
        distribution = self.distribution_
        noise = (
            distribution.noise if isinstance(distribution, ResidualDistribution) else distribution
        )
        steps = {}
        if isinstance(distribution, ResidualDistribution):
            for step, models in (
                ("mean", distribution.means),
                ("scale", [s.model for s in distribution.scales]),
            ):
                steps[step] = [_listed(names[m.columns]) for m in models for _ in m.level]
        used = names[getattr(noise, "columns", slice(None))]
        steps["noise"] = [_listed(used)] * len(self.lowest_)
        return pd.DataFrame(steps, self.columns_).assign(positive=self.lowest_ >= 0)

    def _encode(self, x: Table) -> Array:
        """The latents of the conditions x, as (M, Dx)."""
        check_fitted(self)
        width = len(self.x_scaling_.mean)
        if isinstance(x, pd.Series) and width > 1:
            x = x.to_frame().T
        elif not isinstance(x, pd.DataFrame) and np.ndim(x) < 2:
            x = as_finite(x, "x").reshape((-1, 1) if width == 1 else (1, -1))
        points = self.x_scaling_.standardise(
            as_matrix(x, "x", columns=self.conditions_, width=width)
        )
        return points if self.encoder_ is None else points + self.encoder_(points)

    def _in_blocks(self, points: Array, work: Callable[[Array], Array], *shape: int) -> Array:
        check_result_size(len(points), *shape)
        result = np.empty((len(points), *shape))
        load = max(self.n_rows_, _QUADRATURE_POINTS) * shape[-1] + result[0].size
        for rows in blocks(len(points), _BLOCK_VALUES // load):
            result[rows] = work(points[rows])
        return result

    def _in_units(self, values: Array) -> Array:
        values *= self.y_scaling_.scale
        values += self.y_scaling_.mean
        return values.clip(self.lowest_, out=values) if self.lowest_.max() >= 0 else values

    def sample(self, x: Table, n: int, rng: Seed = None) -> Array:
        """Independent draws for each condition.

        Parameters
        ----------
        x : (M, Dx) array or DataFrame
            The conditions. A vector is one row, or M values of a single condition.
        n : int
        rng : seed or numpy.random.Generator, optional
            By default the model's own stream goes on.

        Returns
        -------
        (M, n, Dy) array
            In the order of the columns of Y.
        """
        points = self._encode(x)
        n = check_count(n, "n")
        generator = as_stream(rng, self.stream_)
        draws = self._in_blocks(
            points,
            lambda block: self.distribution_.sample(block, n, generator),
            n,
            len(self.lowest_),
        )
        return snap(self._in_units(draws), self.levels_)

    def mean(self, x: Table) -> Array | pd.DataFrame:
        """E[Y | X = x], with no sampling noise.

        Parameters
        ----------
        x : (M, Dx) array or DataFrame
            The conditions. A vector is one row, or M values of a single condition.

        Returns
        -------
        (M, Dy) array
            A DataFrame if Y had labels.
        """
        means = self._in_blocks(self._encode(x), self.distribution_.mean, len(self.lowest_))
        means = self._in_units(means)
        if self.columns_ is None:
            return means
        rows = x.index if isinstance(x, pd.DataFrame | pd.Series) and len(x) == len(means) else None
        return labelled(means, rows, self.columns_)

    def covariance(self, x: Table) -> Array:
        """Cov[Y | X = x], with no sampling noise.

        Parameters
        ----------
        x : (M, Dx) array or DataFrame
            The conditions. A vector is one row, or M values of a single condition.

        Returns
        -------
        (M, Dy, Dy) array
            In the order of the columns of Y.
        """
        points = self._encode(x)
        scale = self.y_scaling_.scale
        matrices = self._in_blocks(points, self.distribution_.covariance, len(scale), len(scale))
        matrices *= np.outer(scale, scale)
        return matrices


def _as_columns(values: Table, name: str) -> Array | pd.DataFrame:
    if isinstance(values, pd.Series | pd.DataFrame):
        return pd.DataFrame(values)
    array = as_finite(values, name)
    return array[:, None] if array.ndim == 1 else array


def _listed(names: pd.Index) -> str:
    return f"{len(names)} conditions" if len(names) > 6 else ", ".join(map(str, names)) or "none"
