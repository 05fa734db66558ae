"""Which stored prices belong to a pricer.

Prices are reused if their pricer is known to be the same: it has an equal version, or is the same
object. An interrupted run is resumed without either. A spot check then prices a few of the stored
points again, as a guard against a forgotten version. Nothing is deleted if it fails: the pricer
starts a table of its own.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.spatial import KDTree

from kfin.arrays import Array, Indices
from kfin.pricing.calls import failed_rows
from kfin.pricing.store.source import VERSIONED, Source
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import OtherOutputs, Request, Valuer
from kfin.rkhs.scaling import standardised

SPOT_CHECKS = 5  # points of one table, at most
OTHER_PRICER = (
    "The pricer has another version, or no longer gives the fitted prices; pass the one that did, "
    "or fit again."
)
_JITTER = 1e-6  # of the prices' range: what a solver's tolerance or another processor may change
_ROUNDING = 1e-10  # of their size
_DRAWS = 4  # prices of one point, from which a noisy pricer's scatter is judged
_CHANGED = 6  # times that scatter: a gap that chance does not give
_SEARCHED_VALUES = 200_000  # inputs of the latest points, among which a jump is sought


def resume(
    valuer: Valuer, sources: Sequence[Source], earlier: Sequence[Valuations | None]
) -> list[Valuations]:
    """A table for each source to be fitted, with its prices from an `earlier` one and the cache."""
    tables = [Valuations(source.width, source.identity) for source in sources]
    candidates = {}
    for table, source, old in zip(tables, sources, earlier, strict=True):
        table.source = source
        if old and old.identity == source.identity and old.points.shape[1] == source.width:
            candidates[table] = old
    _merge_if_unchanged(valuer, candidates)
    _connect_cache(valuer, tables)
    return tables


def confirm(valuer: Valuer, sources: Sequence[Source], tables: Sequence[Valuations]) -> list[bool]:
    """Whether each source is the pricer that was fitted on its table, which it then prices for.

    With no version to tell by, the spot check decides. A pricer is checked only once.
    """
    unseen = {}
    for source, table in zip(sources, tables, strict=True):
        identities = {source.identity, (table.source or table).identity}
        is_amended = len(identities) == 2 and all(one.startswith(VERSIONED) for one in identities)
        if not is_amended and not _is_same(table.source, source):
            unseen[table] = source
    checks = [(source, table, _spot_rows(table)) for table, source in unseen.items()]
    for (source, table, _), agrees in zip(checks, _agree(valuer, checks), strict=True):
        if agrees:
            table.source = source
            table.cache = None
            if table.identity != source.identity:  # a spot check is no proof for a later fit
                table.identity = ""
    confirmed = [_is_same(table.source, new) for table, new in zip(tables, sources, strict=True)]
    _connect_cache(valuer, list(compress(tables, confirmed)))
    return confirmed


def _is_same(known: Source | None, new: Source) -> bool:
    return known is not None and known.identity == new.identity and known.pricer == new.pricer


def _connect_cache(valuer: Valuer, tables: list[Valuations]) -> None:
    """Give each table what the cache has of its pricer, and its key there."""
    new = [table for table in tables if table.cache != valuer.cache_path]
    if not new or valuer.cache is None:
        return
    keys = {}
    candidates = {}
    for table in new:
        assert table.source is not None
        table.key = None
        key = valuer.cache.own_key(table.source) or valuer.cache.orphan_key(table.source)
        stored = valuer.cache.read(key, table.source.width) if key else None
        if stored:
            keys[table] = key
            candidates[table] = stored
    for table in _merge_if_unchanged(valuer, candidates):
        table.key = keys[table]
    valuer.cache.enter(new)
    for table in new:
        table.cache = valuer.cache_path


def _merge_if_unchanged(
    valuer: Valuer, candidates: dict[Valuations, Valuations]
) -> list[Valuations]:
    """Merge stored prices into each table if they pass the spot check. Returns those tables."""
    tables = []
    checks = []
    for table, stored in candidates.items():
        assert table.source is not None
        rows = table.find(stored.points)
        shared = rows >= 0
        if shared.any() and not _is_close(
            stored.prices[shared], table.prices[rows[shared]], stored
        ):
            continue
        extra = Valuations.of(stored.points[~shared], stored.prices[~shared])
        tables.append(table)
        checks.append((table.source, extra, _spot_rows(extra)))
    merged = []
    for table, (_, extra, _), agrees in zip(tables, checks, _agree(valuer, checks), strict=True):
        if agrees:
            table.add(extra.points, extra.prices)
            merged.append(table)
    return merged


def _spot_rows(table: Valuations) -> Indices:
    """Where a change would show: each side of the steepest step, both tails and the middle.

    Among equal prices, as of a knock-in that was never hit, the tails are the outermost points.
    """
    latest = np.arange(len(table))[-_SEARCHED_VALUES // table.points.shape[1] :]
    if len(latest) <= SPOT_CHECKS:
        return latest
    points = standardised(table.points[latest])
    prices = table.prices[latest].reshape(len(latest), -1)
    ranked = np.lexsort([points.sum(axis=1), prices.sum(axis=1)])
    distances, neighbours = KDTree(points).query(points, [2, 3])
    steps = np.abs(prices[neighbours] - prices[:, None]).max(axis=2)
    # By the root of the distance, so that a jump outranks the jitter between near-duplicates.
    steepness = steps / np.sqrt(distances + _JITTER)
    row, column = np.unravel_index(steepness.argmax(), steepness.shape)
    middle = ranked[len(ranked) // 2]
    return latest[np.unique([ranked[0], middle, ranked[-1], row, neighbours[row, column]])]


def _agree(valuer: Valuer, checks: list[tuple[Source, Valuations, Indices]]) -> list[bool]:
    """Whether each source gives the prices in those rows of a table, within its own noise."""
    requests = []
    for source, table, rows in checks:
        scratch = Valuations.of(table.points[rows], table.prices[rows])
        scratch.source = source
        requests.append((scratch, scratch.points))
    try:
        answers = valuer.price_anew(requests)
    except OtherOutputs:
        return [len(checks) > 1 and _agree(valuer, [check])[0] for check in checks]
    return [
        not len(prices) or _is_unchanged(valuer, request, prices, table)
        for request, prices, (_, table, _) in zip(requests, answers, checks, strict=True)
    ]


def _is_unchanged(valuer: Valuer, request: Request, new: Array, table: Valuations) -> bool:
    """Whether `new` prices match the stored ones, within the noise that repeated calls show."""
    scratch, points = request
    priced = ~failed_rows(new)
    if not priced.any():
        assert scratch.source is not None
        raise ValueError(f"{scratch.source.name} now fails at {points[0]}, which it priced before.")
    old = scratch.prices[priced]
    draws = [new[priced]]
    if _is_close(old, draws[0], table):
        return True
    while len(draws) < _DRAWS and valuer.left >= len(old):
        draws += valuer.price_anew([(scratch, points[priced])])
        if _is_close(draws[-1], draws[0], table):  # it has no noise, so it has changed
            return False
    gap = np.sqrt(np.mean((np.nanmean(draws, axis=0) - old) ** 2, axis=0))
    scatter = np.sqrt(np.nanvar(draws, axis=0).mean(axis=0))
    return bool((gap <= _CHANGED * scatter + _jitter(table)).all())


def _is_close(first: Array, second: Array, table: Valuations) -> bool:
    return first.shape == second.shape and bool((np.abs(first - second) <= _jitter(table)).all())


def _jitter(table: Valuations) -> Array:
    return _JITTER * np.ptp(table.prices, axis=0) + _ROUNDING * np.abs(table.prices).max(axis=0)
