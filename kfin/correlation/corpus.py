"""Real correlation matrices, labelled by market regime, from any panel of prices."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numba
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kfin.checks import Array, Seed, check_choice, check_count, check_number, check_result_size
from kfin.correlation.matrices import to_correlation, upper_entries
from kfin.correlation.ordering import leaf_order
from kfin.parallel import progress
from kfin.results import ShownAsTable

REGIMES = ("stressed", "normal", "rally")
STRESSED_BELOW, RALLY_ABOVE = -0.5, 2.0  # annualised Sharpe ratio of the equal-weight portfolio
TWIN_CORRELATION = 0.99  # share classes and trackers of one index lie above it
RAREST_SHARE = 0.002  # below it, a regime is a handful of lucky draws
_SURVEY_DRAWS = 5_000


@dataclass(frozen=True, repr=False)
class Corpus(ShownAsTable):
    """Correlation matrices with what they were measured on. Index it to take a subset.

    Attributes
    ----------
    matrices : (n, d, d) array
        Each in hierarchical order.
    regimes : (n,) array of str
    assets : (n, d) array
        The label of each row of each matrix.
    starts, ends : (n,) Index
        The first and last close of each window.
    shares : dict
        How often each regime occurs in the panel, before balancing.
    twins : dict
        Each asset that was left out, and the near-duplicate that was kept for it.
    """

    matrices: Array
    regimes: NDArray[np.str_]
    assets: NDArray[Any]
    starts: pd.Index
    ends: pd.Index
    shares: dict[str, float]
    twins: dict[Any, Any]

    def __len__(self) -> int:
        return len(self.matrices)

    def __getitem__(self, rows: Any) -> "Corpus":
        rows = np.atleast_1d(np.arange(len(self))[rows])
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{k: v[rows] for k, v in values.items() if not isinstance(v, dict)})

    def summary(self) -> pd.DataFrame:
        """One row per regime."""
        level = upper_entries(self.matrices).mean(axis=1)
        rows = {
            regime: {
                "matrices": int(held.sum()),
                "share of windows": self.shares[regime],
                "mean correlation": level[held].mean(),
                "first start": self.starts[held].min(),
                "last end": self.ends[held].max(),
            }
            for regime in REGIMES
            if (held := self.regimes == regime).any()
        }
        return pd.DataFrame.from_dict(rows, orient="index")


def build_corpus(
    prices: Any,
    per_regime: int,
    size: int = 80,
    window: int = 252,
    *,
    regimes: Sequence[str] | None = REGIMES,
    rng: Seed = None,
) -> Corpus:
    """Draw random assets over random windows until each regime has `per_regime` matrices.

    A window is stressed if the annualised Sharpe ratio of the drawn assets' equal-weight portfolio
    is under -0.5, and a rally if it is over 2. Regimes alternate along the corpus, so any slice of
    it is balanced.

    Parameters
    ----------
    prices : (T, N) DataFrame
        Ascending dates by assets. An asset is drawn only for windows in which it has every price
        and moves. Of twins (correlation over 0.99), the one with the longer history is kept.
    per_regime : int
    size : int
        Assets per matrix.
    window : int
        Returns per matrix; more than `size`, or the matrices would be singular.
    regimes : sequence of str or None
        A regime that is too rare in `prices` raises. None takes those that are common enough.

    Examples
    --------
    >>> from kfin import load_dataset
    >>> corpus = build_corpus(load_dataset("us20"), 10, size=16, rng=0)
    >>> corpus.matrices.shape, corpus.regimes[:3].tolist()
    ((30, 16, 16), ['stressed', 'normal', 'rally'])
    """
    per_regime, size = check_count(per_regime, "per_regime"), check_count(size, "size", 2)
    window = check_count(window, "window", size + 1)
    check_result_size(len(REGIMES) * per_regime, size, size)
    rng = np.random.default_rng(rng)
    windows = _Windows(pd.DataFrame(prices), size, window)
    survey = windows.draw(_SURVEY_DRAWS, rng)
    shares = {regime: float(np.mean(survey[2] == regime)) for regime in REGIMES}

    found: dict[str, list[Any]] = {regime: [] for regime in _wanted(regimes, shares)}
    draws = survey
    while True:
        for start, assets, regime in zip(*draws, strict=True):
            if regime in found and len(found[regime]) < per_regime:
                found[regime].append((start, assets, regime))
        if all(len(held) == per_regime for held in found.values()):
            break
        draws = windows.draw(_SURVEY_DRAWS, rng)
    chosen = [draw for trio in zip(*found.values(), strict=True) for draw in trio]
    starts, assets, labels = map(np.array, zip(*chosen, strict=True))

    matrices = np.empty((len(starts), size, size))
    for row in progress(range(len(starts)), "Correlation matrices"):
        returns = windows.returns[starts[row] : starts[row] + window, assets[row]]
        returns -= returns.mean(axis=0)
        matrix = to_correlation(returns.T @ returns)
        order = leaf_order(matrix)
        matrices[row], assets[row] = matrix[order][:, order], assets[row][order]
    dates, names = windows.dates, windows.names[assets]
    return Corpus(
        matrices, labels, names, dates[starts], dates[starts + window], shares, windows.twins
    )


def split_by_date(
    prices: pd.DataFrame, share: float = 0.6, gap: int = 21
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first `share` of the dates, and those that follow after `gap` more rows.

    No window of the one part overlaps a window of the other.
    """
    cut = int(check_number(share, "share", 0, 1, strict=True) * len(prices))
    return prices.iloc[:cut], prices.iloc[cut + check_count(gap, "gap", 0) :]


def as_regimes(regimes: Any, count: int) -> NDArray[np.str_]:
    """One known regime for each of `count` matrices. A single name stands for all of them."""
    labels = np.asarray(regimes)
    if labels.shape not in ((), (count,)):
        raise ValueError(
            f"regimes has shape {labels.shape}; pass one for each of {count} matrices."
        )
    for label in set(labels.ravel().tolist()):
        check_choice(label, "regime", REGIMES)
    return np.broadcast_to(labels, count).astype(str)


def _wanted(regimes: Sequence[str] | None, shares: dict[str, float]) -> list[str]:
    common = [regime for regime in REGIMES if shares[regime] >= RAREST_SHARE]
    if regimes is None:
        return common
    named = [regimes] if isinstance(regimes, str) else list(regimes)
    for regime in named or [""]:
        if check_choice(regime, "regime", REGIMES) not in common:
            raise ValueError(
                f"The {regime!r} regime is too rare in prices: {shares[regime]:.2%} of windows. "
                f"Pass a longer history, a shorter window, or regimes={common}."
            )
    return named


class _Windows:
    """A panel's returns, and which assets can be drawn for each window."""

    def __init__(self, prices: pd.DataFrame, size: int, window: int) -> None:
        if not (prices.index.is_monotonic_increasing and prices.index.is_unique):
            raise ValueError("prices has unsorted or repeated dates; pass ascending dates.")
        if len(prices) <= window:
            raise ValueError(
                f"prices has {len(prices)} dates and window is {window}; pass a longer history "
                "or a shorter window."
            )
        closes = prices.to_numpy(float)
        if (closes <= 0).any() or np.isinf(closes).any():
            raise ValueError("prices must be positive and finite; pass NaN where one is missing.")
        returns = closes[1:] / closes[:-1] - 1
        known = ~np.isnan(returns)
        self.returns = np.asfortranarray(np.where(known, returns, 0.0))
        self.size, self.window = size, window
        self.dates, self.names = prices.index, prices.columns.to_numpy()

        def per_window(flags: NDArray[np.bool_]) -> NDArray[np.int64]:
            totals = np.pad(flags, ((1, 0), (0, 0))).cumsum(axis=0)
            return totals[window:] - totals[:-window]

        changes = np.abs(np.diff(self.returns, axis=0, prepend=self.returns[:1])) > 1e-12
        self.usable = (per_window(known) == window) & (per_window(changes) > 2)
        twins = _twins(self.returns, known, window)
        self.usable[:, list(twins)] = False
        self.twins = {self.names[twin]: self.names[kept] for twin, kept in twins.items()}
        counts = self.usable.sum(axis=1)
        self.starts = np.flatnonzero(counts >= size)
        if not len(self.starts):
            raise ValueError(
                f"size is {size}, but no window of {window} days has more than {counts.max()} "
                "distinct assets with every price; pass a smaller size or a shorter window."
            )
        self.per_year = 252.0
        if isinstance(self.dates, pd.DatetimeIndex):
            self.per_year = len(returns) / (
                (self.dates[-1] - self.dates[0]) / pd.Timedelta(days=365.25)
            )

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        """Random windows: each one's first row, its assets and its regime."""
        starts = rng.choice(self.starts, count)
        keys = np.where(self.usable[starts], rng.random((count, len(self.names))), 2)
        assets = np.sort(np.argpartition(keys, self.size - 1, axis=1)[:, : self.size])
        profits = _summed_returns(self.returns, starts, assets, self.window)
        sharpe = profits.mean(axis=1) / profits.std(axis=1, ddof=1) * np.sqrt(self.per_year)
        regimes = np.array(REGIMES)[(sharpe >= STRESSED_BELOW).astype(int) + (sharpe > RALLY_ABOVE)]
        return starts, assets, regimes


@numba.njit(cache=True)
def _summed_returns(
    returns: Array, starts: NDArray[np.int64], assets: NDArray[np.int64], window: int
) -> Array:
    sums = np.zeros((len(starts), window))
    for row, start in enumerate(starts):
        for asset in assets[row]:
            history = returns[start : start + window, asset]
            for day in range(window):
                sums[row, day] += history[day]
    return sums


def _twins(returns: Array, known: NDArray[np.bool_], window: int) -> dict[int, int]:
    """Each asset that copies one with a longer history, over the days that both have."""
    present = known.astype(float)
    energy = (returns**2).T @ present
    alike = np.abs(returns.T @ returns) > TWIN_CORRELATION * np.sqrt(energy * energy.T)
    alike &= present.T @ present >= window
    kept, twins = np.zeros(len(alike), bool), {}
    for asset in np.argsort(-known.sum(axis=0), kind="stable"):
        copied = np.flatnonzero(alike[asset] & kept)
        if len(copied):
            twins[int(asset)] = int(copied[0])
        else:
            kept[asset] = True
    return twins
