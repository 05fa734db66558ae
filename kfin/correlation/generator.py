"""Realistic correlation matrices that are valid by construction."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from kfin.checks import (
    Array,
    Seed,
    check_count,
    check_fitted,
    check_limit,
    check_number,
    check_result_size,
)
from kfin.correlation.features import MIN_SIZE
from kfin.correlation.market import simulate_market
from kfin.correlation.market_training import CODE_SIZE, Targets, train_market
from kfin.correlation.matrices import as_correlations, diagonals, to_correlation, upper_entries
from kfin.correlation.regime_draws import draw_regimes, training_regimes
from kfin.parallel import progress
from kfin.rkhs.generation.generator import KernelGenerator
from kfin.storage import load, storable

MAX_GENERATED_ASSETS = 10_000  # assets in one matrix from a CorrelationGenerator

PRETRAINED = Path(__file__).with_name("us399.kfin")
FLOOR = 1e-4  # the identity's share of every sample, far above the rounding of float32
_TRAINING_ASSETS = 200  # a step costs the cube of this, so larger matrices lend random blocks
_FEWEST_MATRICES = 10  # in a regime
_MODES, _CODES_PER_MODE = 4, 100
_BATCH_VALUES = 200_000


@storable()
class CorrelationGenerator:
    """Draw realistic correlation matrices of any size, by regime or level of correlation.

    A sample is the correlation matrix of a simulated market with sectors, industries and styles,
    so it is positive definite with no projection. A small network sets that market's loadings from
    a code, which `KernelGenerator` draws for the regime. Assets are anonymous: a sample stands for
    a random pick from the universe, not for particular names.

    Parameters
    ----------
    steps : int
        Training batches. The default takes about a minute at 80 x 80, on one core.
    rng : seed or numpy.random.Generator

    Attributes
    ----------
    size_ : int
        Assets per training matrix.
    shares_ : dict
        Each regime's share of the training matrices.
    levels_ : dict
        Each regime's lowest and highest mean correlation in training.

    Examples
    --------
    >>> generator = CorrelationGenerator.pretrained()
    >>> matrices = generator.sample(100, regime="stressed", rng=0)
    >>> matrices.shape, bool(np.linalg.eigvalsh(matrices).min() > 1e-3)
    ((100, 80, 80), True)
    >>> matrix = generator.sample(1, mean_correlation=0.6, size=30, rng=0)[0]
    >>> float(matrix[np.triu_indices(30, 1)].mean().round(6))
    0.6
    """

    def __init__(self, steps: int = 1500, rng: Seed = None) -> None:
        self.steps, self.rng = check_count(steps, "steps"), np.random.default_rng(rng)

    @classmethod
    def pretrained(cls) -> Self:
        """The model that ships with kfin: 80 large US stocks over one-year windows, 2005 to 2024.

        It saw survivors only, and nearly all its stressed windows are from 2008-09.
        """
        generator = load(PRETRAINED)
        generator.rng = np.random.default_rng()  # or every user would get the same unseeded draws
        return generator

    def fit(self, matrices: Any, regimes: Any = None) -> Self:
        """Learn from (n, d, d) correlation matrices, such as those of `build_corpus`.

        Parameters
        ----------
        matrices : (n, d, d) array
            In any order of assets; they may be singular. Aim for several hundred per regime.
        regimes : (n,) array of str, optional
            "stressed", "normal" or "rally" for each matrix.
        """
        stack = as_correlations(matrices, "matrices", MIN_SIZE)
        size, (names, shares) = stack.shape[-1], training_regimes(regimes, len(stack))
        for name in shares:
            if (count := np.sum(names == name)) < _FEWEST_MATRICES:
                raise ValueError(
                    f"matrices holds only {count}{name and f' of regime {name!r}'}; pass at least "
                    f"{_FEWEST_MATRICES}."
                )
        rng = self.rng
        targets = Targets(_pick_assets(stack, min(size, _TRAINING_ASSETS), rng))
        self.weights_ = train_market(targets, self.steps, rng)
        codes = {name: targets.codes[names == name] for name in shares}
        self.modes_ = {name: _fit_modes(held, rng) for name, held in codes.items()}
        self.levels_ = {
            name: (float(held[:, 0].min()), float(held[:, 0].max())) for name, held in codes.items()
        }
        self.size_, self.shares_ = size, shares
        return self

    def sample(
        self,
        n: int,
        regime: Any = None,
        rng: Seed = None,
        *,
        mean_correlation: float | None = None,
        size: int | None = None,
    ) -> Array:
        """(n, size, size) independent matrices, with assets in order of sector and industry.

        Parameters
        ----------
        regime : str or (n,) array of str, optional
            None mixes the regimes as they were in training.
        rng : seed or numpy.random.Generator, optional
            By default the model's own.
        mean_correlation : float, optional
            Every sample gets exactly this mean off its diagonal: markets are drawn near that level,
            then their common factor is weakened or strengthened. Outside `levels_` that is a stress
            of the most extreme markets seen, not something learned.
        size : int, optional
            Assets per matrix; by default as in training.
        """
        check_fitted(self, "shares_")
        size = self.size_ if size is None else check_count(size, "size", 2)
        check_limit(size, "size", MAX_GENERATED_ASSETS, "ask for fewer assets")
        check_result_size(check_count(n, "n"), max(size**2, CODE_SIZE))
        rng = self.rng if rng is None else np.random.default_rng(rng)
        names = draw_regimes(regime, n, self, rng)
        if mean_correlation is None:
            codes = self._codes(names, rng)
        else:
            mean_correlation = check_number(mean_correlation, "mean_correlation", 0, 0.99)
            codes = self._codes_near(mean_correlation, None if regime is None else names, n, rng)

        # A smaller matrix is a block of a full one, as it is in a real market.
        simulated = max(size, min(self.size_, _TRAINING_ASSETS))
        weights = {name: torch.tensor(values) for name, values in self.weights_.items()}
        matrices, batch = np.empty((n, size, size)), max(1, _BATCH_VALUES // simulated**2)
        for start in progress(range(0, n, batch), "Correlation matrices"):
            rows = slice(start, start + batch)
            markets = simulate_market(weights, torch.tensor(codes[rows]).float(), simulated, rng)
            drawn = _pick_assets(markets.numpy(), size, rng)
            if mean_correlation is not None:
                drawn = _with_level(_floored(drawn), mean_correlation / (1 - FLOOR))
            matrices[rows] = _floored(drawn)
        return matrices

    def _codes(self, names: NDArray[np.str_], rng: np.random.Generator) -> Array:
        codes = np.empty((len(names), CODE_SIZE))
        for name, modes in self.modes_.items():
            rows = np.flatnonzero(names == name)
            chosen = rng.choice(len(modes), len(rows), p=[share for share, _ in modes])
            for mode in np.unique(chosen):
                codes[rows[chosen == mode]] = modes[mode][1].sample(np.sum(chosen == mode), rng)
        return codes

    def _codes_near(
        self, level: float, names: NDArray[np.str_] | None, n: int, rng: np.random.Generator
    ) -> Array:
        """Codes from the 5% of a large draw that lie nearest to `level`."""
        codes = np.empty((n, CODE_SIZE))
        for name in [None] if names is None else np.unique(names).tolist():
            rows = np.arange(n) if name is None else np.flatnonzero(names == name)
            kept = int(np.clip(len(rows), 100, 5_000))
            pool = self._codes(draw_regimes(name, 20 * kept, self, rng), rng)
            nearest = pool[np.argsort(np.abs(pool[:, 0] - level))[:kept]]
            codes[rows] = rng.choice(nearest, len(rows), replace=len(rows) > kept)
        return codes


def _fit_modes(codes: Array, rng: np.random.Generator) -> list[tuple[float, KernelGenerator]]:
    """A generator for each cluster of codes, with its share: one alone blurs distinct years."""
    from sklearn.cluster import KMeans

    count = int(np.clip(len(np.unique(codes, axis=0)) // _CODES_PER_MODE, 1, _MODES))
    leading = codes[:, :3] / np.maximum(codes[:, :3].std(axis=0), 1e-9)
    labels = KMeans(count, n_init=3, random_state=int(rng.integers(2**31))).fit_predict(leading)
    sizes = np.bincount(labels)
    labels[sizes[labels] < _FEWEST_MATRICES] = sizes.argmax()
    return [
        (
            float(np.mean(labels == label)),
            KernelGenerator(rng=int(rng.integers(2**31))).fit(codes[labels == label]),
        )
        for label in np.unique(labels)
    ]


def _pick_assets(matrices: NDArray[Any], size: int, rng: np.random.Generator) -> NDArray[Any]:
    """A random block of `size` assets from each matrix, in their order."""
    n, available, _ = matrices.shape
    if size == available:
        return matrices
    assets = np.sort(np.argsort(rng.random((n, available)))[:, :size])
    return matrices[np.arange(n)[:, None, None], assets[:, :, None], assets[:, None]]


def _floored(matrices: NDArray[Any]) -> Array:
    """(1 - FLOOR) C + FLOOR I, exactly symmetric and in double precision."""
    floored = np.multiply(matrices + matrices.mT, (1 - FLOOR) / 2, dtype=np.float64)
    diagonals(floored)[:] = 1
    return floored


def _with_level(matrices: Array, level: float) -> Array:
    """The off-diagonal entries of each matrix, moved within the elliptope to a mean of `level`.

    Below a matrix's own level, a share t of the equal-weight portfolio is hedged out, which leaves
    C - t m m' for correlations m with that portfolio. Above it, a factor common to all is added.
    """
    size = matrices.shape[-1]
    sums = matrices.sum(axis=2)
    market = sums / np.sqrt(np.maximum(sums.sum(axis=1, keepdims=True), FLOOR))
    hedged, step = np.zeros((len(matrices), 1)), 1.0
    for _ in range(12):  # bisection; the last lines close the gap that it leaves
        step /= 2
        scales = (1 - (hedged + step) * market**2) ** -0.5
        total = (scales[:, None] @ matrices @ scales[..., None])[:, 0]
        total -= (hedged + step) * (scales * market).sum(axis=1, keepdims=True) ** 2
        hedged += step * (total > size + size * (size - 1) * level)
    matrices = to_correlation(matrices - (hedged * market)[..., None] * market[:, None])
    reached = upper_entries(matrices).mean(axis=1)[:, None, None]
    towards = (reached <= level).astype(float)  # off the diagonal: all ones, or the identity
    return matrices + (level - reached) / (towards - reached) * (towards - matrices)
