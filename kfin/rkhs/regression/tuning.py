"""Tune a regression: the structure on a few rows, the kernel on more, ridge and scale on all."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from kfin.parallel import one_blas_thread
from kfin.rkhs.regression.likelihood import RIDGE_CEILING, RIDGE_FLOOR
from kfin.rkhs.regression.samples import Samples, Trend
from kfin.rkhs.regression.solvers import Solution, System, project
from kfin.rkhs.regression.structures import Search, Settings, has_rows_for_structure, optimism

_LARGEST_EXACT = 3_000  # rows: past them, a solve takes seconds
_DEFAULT_CENTRES = 1_000  # of a projection, beyond which more gain little
_TUNING_ROWS, _MORE_TUNING_ROWS = 600, 1_000  # the second for a projection, or for
_MANY_INPUTS = 25  # more inputs than this
_ROWS_PER_TREND_TERM = 6  # or the trend leaves the kernels too little to be tuned on
_SCOUT_ROWS, _SCOUT_ROWS_PER_INPUT = 90, 10  # as a rule these show the structure as well as all do
_WORTH_SCOUTING = 1.2  # times those rows: with fewer in all, nothing would be saved
_UNRESOLVED = 0.03  # of what the trend leaves: an error at which they have not shown it
_NOISY = 1e-5  # or a ridge at which they have not: they may take detail for noise

_LEAST_RIDGE = 1e-14  # the rounding of a Gram matrix with a unit diagonal
_PROJECTION_RIDGES = np.geomspace(_LEAST_RIDGE, RIDGE_CEILING, 21).tolist()
# The factors on the search kernel's scale at which each profile is about as wide.
_WIDTHS = {"gaussian": 2.0, "matern": 0.7, "matern32": 0.3, "exponential": 0.3}
_CONTENDER = 1.1  # times the least risk: if a profile is within it, a rougher one may win
_HOPELESS = 2.5  # and past this, no other length scale will save it
_LAST_CLIMB = 14  # solves, once the profile is known

# Factors that just change the error: on the scale, twice, on the bend and on the ridge.
_COARSE_STEP, _FINE_STEP, _BEND_STEP, _RIDGE_STEP = 1.5, 1.35, 0.5, 30.0
_WALK_STEPS, _WALK_GAIN = 8, 0.99  # a walk ends after these, or at a step that gains under 1%
_SMOOTHED = 1e-4  # standard deviations by which a ridge visibly moves the fit off the data
# What passing through the data may cost, as a factor on the error.
_FREE, _NOISE_TEST, _WORTH_EXACTNESS = 1.02, 1.05, 1.5

_risk = attrgetter("risk")


def tuned(samples: Samples, settings: Settings) -> Solution:
    """The solution on all rows, with whatever `settings` leave open chosen for it."""
    count, width = samples.X.shape
    rows = _MORE_TUNING_ROWS if count > _LARGEST_EXACT or width > _MANY_INPUTS else _TUNING_ROWS
    needed = max(rows, min(_ROWS_PER_TREND_TERM * len(samples.trend), _LARGEST_EXACT))
    tuning = samples.thinned(needed)
    # With too many inputs for a structure, one length scale is tuned on what the trend leaves.
    is_sparse = len(tuning.X) > rows and not has_rows_for_structure(tuning)
    if is_sparse:
        rest = Samples(samples.X, samples.detrended(samples.Y), Trend.of(samples.X, 0))
        tuning = rest.thinned(rows)
    with one_blas_thread:
        search = Search(tuning, settings)
        system = _polish(search, _pick_kernel(search, _scout(search)))
    centres = settings.centres or (count if count <= _LARGEST_EXACT else _DEFAULT_CENTRES)
    if centres < count:
        ridges = _PROJECTION_RIDGES if settings.ridge is None else [max(settings.ridge, 1e-30)]
        return project(system.metric, ridges, samples, centres)
    if tuning is samples:
        return system.solution
    search = Search(samples, settings)
    system = search.solve(system.metric, system.ridge)
    if not is_sparse:
        return _polish(search, system, bends=False).solution
    exact = search.solve(system.metric, _LEAST_RIDGE)  # more rows hardly move so sparse a fit
    return (exact if exact.left_out_error < _FREE * system.left_out_error else system).solution


def _scout(search: Search) -> System:
    """The structure, from a few of the rows if they resolve the function."""
    samples = search.samples
    rows = _SCOUT_ROWS + _SCOUT_ROWS_PER_INPUT * samples.X.shape[1]
    rows = max(rows, _ROWS_PER_TREND_TERM * len(samples.trend))
    if len(samples.X) > _WORTH_SCOUTING * rows:
        found = replace(search, samples=samples.thinned(rows)).structure()
        if found.error < _UNRESOLVED * samples.detrended(samples.Y).std() and found.ridge < _NOISY:
            return search.solve(found.metric, found.ridge)
    return search.structure()


def _pick_kernel(search: Search, candidate: System) -> System:
    """Try the smoother profile and the rougher ones, and climb on with the best."""
    settings, best = search.settings, candidate
    ridge = _LEAST_RIDGE if candidate.ridge < 10 * RIDGE_FLOOR else candidate.ridge

    def swapped(kernel: str, bend: float = 1.0) -> System:
        metric = replace(candidate.metric, kernel=kernel)
        if settings.length_scale is not None:
            return search.solve(metric, ridge)
        start = search.solve(metric.scaled(_WIDTHS[kernel], bend), ridge)
        if start.risk > _HOPELESS * best.risk:
            return start
        return _walk(search, start, scale=_COARSE_STEP)

    if settings.kernel is None:
        best = min(best, swapped("gaussian"), key=_risk)
        for kernel in ("matern", "matern32", "exponential"):
            best = min(best, rougher := swapped(kernel), key=_risk)
            if rougher.risk > _CONTENDER * best.risk:
                break
        if kernel == "matern" and not settings.isotropic:  # a wave, say, needs no sphere
            best = min(best, swapped("gaussian", bend=0.0), key=_risk)
    if not settings.learns_structure(search.samples):
        return best
    climbed = search.climb(best, _LAST_CLIMB, turning=True)
    return search.prune(min(best, climbed, key=lambda system: system.risk * optimism(system)))


def _polish(search: Search, candidate: System, bends: bool = True) -> System:
    """Walk the ridge, the bend and the length scale downhill in risk."""
    settings = search.settings
    if settings.ridge is None:
        candidate = _walk(search, candidate, ridge=_RIDGE_STEP)
    if bends and any(block.curvature for block in candidate.metric.blocks):
        candidate = _walk(search, candidate, bend=_BEND_STEP)
    if settings.length_scale is None:
        candidate = _walk(search, candidate, scale=_FINE_STEP)
    if settings.ridge is None and candidate.ridge > _LEAST_RIDGE:
        candidate = _reproduce_if_exact(search, candidate)
    return candidate


def _reproduce_if_exact(search: Search, best: System) -> System:
    """Give up some accuracy to pass through data that shows no noise.

    A smooth kernel takes a kink for noise. The exponential one can follow kinks, so only noise
    makes it gain from a ridge.
    """
    options, allowance = [search.solve(best.metric, _LEAST_RIDGE)], _FREE
    if np.abs(best.ridge * best.solution.coefficients).max() > _SMOOTHED:
        rough = search.solve(replace(best.metric, kernel="exponential"), _LEAST_RIDGE)
        smoothed = search.solve(rough.metric, float(np.median(rough.solution.variances)))
        if smoothed.left_out_error < _NOISE_TEST * rough.left_out_error:
            return best
        allowance = _WORTH_EXACTNESS
        if search.settings.kernel is None and search.settings.length_scale is None:
            matern = search.solve(replace(best.metric, kernel="matern32"), _LEAST_RIDGE)
            # A smooth kernel is forced through the data tamely only at a shorter length.
            shorter = search.solve(best.metric.scaled(_COARSE_STEP), _LEAST_RIDGE)
            options += [rough, shorter, _walk(search, matern, scale=_COARSE_STEP)]
    exact = min(options, key=_risk)
    return exact if exact.risk < allowance * best.risk else best


def _walk(
    search: Search, best: System, scale: float = 1.0, bend: float = 1.0, ridge: float = 1.0
) -> System:
    """Divide by the given factors for as long as that helps, or else multiply by them."""
    for power in (-1, 1):
        start = best
        for _ in range(_WALK_STEPS):
            moved = min(max(best.ridge * ridge**power, _LEAST_RIDGE), RIDGE_CEILING)
            if ridge != 1 and moved == best.ridge:
                break
            trial = search.solve(best.metric.scaled(scale**power, bend**power), moved)
            if not trial.risk < _WALK_GAIN * best.risk:
                break
            best = trial
        if best is not start:
            break
    return best
