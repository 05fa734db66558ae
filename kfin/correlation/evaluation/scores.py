"""How far generated matrices are from real ones."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from kfin.arrays import Array, Mask
from kfin.checks import ConvergenceError, check_limit
from kfin.correlation.corpus import Corpus
from kfin.correlation.elliptope.ordering import order_hierarchically
from kfin.correlation.evaluation.features import MIN_SIZE, summary_features
from kfin.correlation.regimes import REGIMES, Names, as_regimes
from kfin.finance.matrices import Matrices, as_correlations, upper_entries
from kfin.results import Model
from kfin.rkhs.scaling import Scaling, principal_axes
from kfin.seeds import Seed, as_stream

MAX_REAL_MATRICES = 30_000  # real matrices in one Scorer
REPEATS = 10  # pairs of sets behind each mean distance
NEIGHBOURS = 5  # of precision and recall


class Scorer(Model):
    """Compare generated matrices with real ones that the model was not trained on.

    The paper's score is the Wasserstein distance between sets of matrices, after projecting their
    standardised `summary_features` on the real ones' first two principal components: mu_E between
    two disjoint real sets, and mu_G between a real set and a generated one. Both depend on the size
    of a set, which here is half of `real`, regime by regime.

    Parameters
    ----------
    real : Corpus
        Fresh real draws: 400 per regime to score sets of 200 per regime.
    training : Corpus, optional
        What the models learned from, to measure memorisation.

    Attributes
    ----------
    regimes : (n,) array of str
        The regime of each matrix in one set. Generate at least these.
    features : DataFrame
        The features of `real`.

    Examples
    --------
    >>> from kfin import correlation, load_dataset
    >>> real = correlation.build_corpus(load_dataset("us20"), 20, size=8, rng=0)
    >>> Scorer(real, rng=0).ratio(correlation.sample_onion(30, 8, rng=0)) > 2
    True
    """

    def __init__(self, real: Corpus, training: Corpus | None = None, rng: Seed = None) -> None:
        check_limit(len(real), "The size of real", MAX_REAL_MATRICES, "pass a slice of it")
        self.real, self.training, self.rng = real, training, rng
        self.features = summary_features(real.matrices)
        self._counts = {
            r: int(np.sum(real.regimes == r)) // 2 for r in REGIMES if r in real.regimes
        }
        if min(self._counts.values()) <= NEIGHBOURS:
            raise ValueError(
                f"real has too few matrices; pass at least {2 * NEIGHBOURS + 2} per regime."
            )
        self.regimes = np.repeat(list(self._counts), list(self._counts.values()))
        self._scaling = Scaling.of(self.features.to_numpy())
        self._points = self._standardised(self.features)
        self._axes = principal_axes(self._points)[1][:, :2]
        rng = as_stream(rng)
        self._seed = int(rng.integers(2**31))
        halves = np.array([self._sets(real.regimes, 2, rng) for _ in range(REPEATS)])
        self._real_sets = halves[:, 0]
        self._real_distances = self._distances(self._points[halves[:, 1]], by_regime=True)
        if training is not None:
            self._training = upper_entries(self._same_size(training.matrices, "training"))
            self._real_nearest = self._nearest(real.matrices[self._real_sets[0]])

    def summary(self) -> pd.DataFrame:
        """The distance between two real sets, by regime: the mark for a generator to reach."""
        return pd.DataFrame(self._real_distances).agg(["mean", "std"]).T

    def project(self, matrices: Matrices) -> Array:
        """Each matrix's (n, 2) place on the real matrices' first two principal components."""
        return self._standardised(summary_features(matrices)) @ self._axes

    def ratio(self, matrices: Matrices, regimes: ArrayLike | None = None) -> float:
        """mu_G / mu_E alone, for choosing among models. Real matrices score about 1."""
        _, features, sets = self._prepared(matrices, regimes)
        distances = self._distances(self._standardised(features)[sets], by_regime=False)
        return float(distances["all"].mean() / self._real_distances["all"].mean())

    def score(self, matrices: Matrices, regimes: ArrayLike | None = None) -> pd.DataFrame:
        """Every score, in a row for all matrices and, if `regimes` are given, one for each.

        Returns
        -------
        DataFrame
            ``mu_E``, ``sigma_E``, ``mu_G``, ``sigma_G`` and their ``ratio``; the cross-validated
            ``auc`` of gradient boosting on the features (0.5 is indistinguishable); the share of
            generated matrices that lie among real ones (``precision``) and the reverse
            (``recall``); ``mean_correlation`` and its ``level_error`` against the real one; the
            median ``smallest_eigenvalue`` and the ``near_singular`` share, with one under 1e-5;
            and ``novelty``, the median distance to the nearest training matrix over that of the
            real ones (0 for copies; NaN on a panel so small that real draws repeat too).
        """
        stack, features, sets = self._prepared(matrices, regimes)
        points = self._standardised(features)
        distances = self._distances(points[sets], by_regime=regimes is not None)
        features, generated = features.iloc[sets[0]], points[sets[0]]
        real = self._points[self._real_sets[0]]
        odds = self._odds(real, generated, conditional=regimes is not None)
        if self.training is not None:
            nearest = self._nearest(np.asarray(order_hierarchically(stack[sets[0]])))
        table = {}
        for group, far in distances.items():
            rows, near = _members(self.regimes, group), self._real_distances[group]
            level = features.entry_mean[rows].mean()
            smallest = features.eigen_smallest[rows]
            table[group] = {
                "mu_E": near.mean(),
                "sigma_E": near.std(ddof=1),
                "mu_G": far.mean(),
                "sigma_G": far.std(ddof=1),
                "ratio": far.mean() / near.mean(),
                "auc": roc_auc_score(np.repeat([0, 1], rows.sum()), odds[:, rows].ravel()),
                "precision": _share_among(generated[rows], real[rows]),
                "recall": _share_among(real[rows], generated[rows]),
                "mean_correlation": level,
                "level_error": level
                - self.features.entry_mean[_members(self.real.regimes, group)].mean(),
                "smallest_eigenvalue": smallest.median(),
                "near_singular": (smallest < 1e-5).mean(),
            }
            if self.training is not None:
                usual = float(np.median(self._real_nearest[rows]))
                usual = usual if usual > 1e-5 else np.nan  # rounding: they are copies themselves
                table[group]["novelty"] = np.median(nearest[rows]) / usual
        return pd.DataFrame.from_dict(table, orient="index")

    def _same_size(self, matrices: Matrices, name: str) -> Array:
        matrices, size = as_correlations(matrices, name, MIN_SIZE), self.real.matrices.shape[-1]
        if matrices.shape[-1] != size:
            raise ValueError(f"{name} has {matrices.shape[-1]} assets; pass {size}, as in real.")
        return matrices

    def _standardised(self, features: pd.DataFrame) -> Array:
        return self._scaling.standardise(features.to_numpy())

    def _prepared(
        self, matrices: Matrices, regimes: ArrayLike | None
    ) -> tuple[Array, pd.DataFrame, NDArray[np.int64]]:
        """The checked matrices, their features, and the rows of each generated set."""
        matrices, rng = self._same_size(matrices, "matrices"), np.random.default_rng(self._seed)
        if regimes is None:
            if len(matrices) < len(self.regimes):
                raise ValueError(
                    f"matrices holds {len(matrices)}; pass at least {len(self.regimes)}."
                )
            sets = [rng.permutation(len(matrices))[: len(self.regimes)] for _ in range(REPEATS)]
        else:
            regimes = as_regimes(regimes, len(matrices))
            sets = [self._sets(regimes, 1, rng)[0] for _ in range(REPEATS)]
        return matrices, summary_features(matrices), np.array(sets)

    def _sets(self, regimes: Names, count: int, stream: np.random.Generator) -> NDArray[np.int64]:
        """The rows of `count` disjoint random sets, each laid out like `self.regimes`."""
        parts = []
        for regime, needed in self._counts.items():
            rows = np.flatnonzero(regimes == regime)
            if len(rows) < needed:
                raise ValueError(
                    f"matrices holds {len(rows)} {regime!r} ones; pass at least {needed}."
                )
            parts.append(stream.choice(rows, (count, needed), replace=False))
        return np.hstack(parts)

    def _distances(self, sets: Array, by_regime: bool) -> dict[str, Array]:
        """The distance from each real set to its partner in `sets`."""
        pairs = list(
            zip(self._points[self._real_sets] @ self._axes, sets @ self._axes, strict=True)
        )
        groups = {
            g: _members(self.regimes, g) for g in ["all", *(self._counts if by_regime else ())]
        }
        return {
            group: np.array([wasserstein(real[rows], other[rows]) for real, other in pairs])
            for group, rows in groups.items()
        }

    def _odds(self, real: Array, generated: Array, conditional: bool) -> Array:
        """Out-of-fold probabilities of being generated: a row for each of the two sets."""
        points, truth = np.vstack([real, generated]), np.repeat([0, 1], len(real))
        if conditional:
            points = np.c_[points, np.tile(np.unique(self.regimes, return_inverse=True)[1], 2)]
        trees = HistGradientBoostingClassifier(
            max_depth=4,
            max_bins=63,
            min_samples_leaf=min(20, len(real) // 4),
            random_state=self._seed,
        )
        folds = StratifiedKFold(5, shuffle=True, random_state=self._seed)
        with threadpool_limits(1, "openmp"):  # threads only slow trees this small
            odds = cross_val_predict(trees, points, truth, cv=folds, method="predict_proba")
        return odds[:, 1].reshape(2, -1)

    def _nearest(self, ordered: Array) -> Array:
        return pairwise_distances_argmin_min(upper_entries(ordered), self._training)[1]


def wasserstein(first: Array, second: Array) -> float:
    """The 1-Wasserstein distance between two clouds of points."""
    import ot

    cost, log = ot.emd2([], [], cdist(first, second), numItermax=100_000_000, log=True)
    if log["warning"] is not None:
        raise ConvergenceError("The transport solver", np.nan, log["warning"])
    return float(cost)


def _members(regimes: Names, group: str) -> Mask:
    return (regimes == group) | (group == "all")


def _share_among(points: Array, cloud: Array) -> float:
    """The share of points within some cloud member's distance to its fifth neighbour."""
    radii = np.partition(cdist(cloud, cloud), NEIGHBOURS, axis=1)[:, NEIGHBOURS]
    return float((cdist(points, cloud) <= radii).any(axis=1).mean())
