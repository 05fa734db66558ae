"""Model selection for a Gaussian process, by marginal likelihood and leave-one-out error.

1. Search for the kernel's structure (see `Search`), on a pilot subsample if that resolves the
   function.
2. Choose the kernel's profile, maximise the likelihood again, prune, and search along the ridge,
   the curvature and the length scale for the least `System.risk`.
3. If a quadratic trend looks better than the linear one, repeat that with it, and compare.
4. Interpolate, if the data shows no noise.
5. Solve on all the rows, or project them onto fewer centres.

The likelihood is smooth, so it moves the many continuous hyperparameters. Every discrete choice
goes to cross-validation, which holds up better when the model is wrong, as it is at a kink.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, chapter 5.
Bachoc (2013), Cross validation and maximum likelihood estimations of hyper-parameters of Gaussian
processes with model misspecification.
"""

import math
from dataclasses import replace
from itertools import compress
from operator import attrgetter

import numpy as np

from kfin.parallel import one_blas_thread
from kfin.rkhs.regression.likelihood import RIDGE_CEILING, RIDGE_FLOOR
from kfin.rkhs.regression.metric import MOST_CURVATURE
from kfin.rkhs.regression.samples import Samples, Trend
from kfin.rkhs.regression.solvers import ROUNDING, Solution, System, project
from kfin.rkhs.regression.structures import (
    HOPELESS,
    STEPS,
    Search,
    Settings,
    has_rows_for_structure,
)

_LARGEST_EXACT = 3_000  # rows: past them, a solve takes seconds
_DEFAULT_CENTRES = 1_000  # of a projection, beyond which more gain little
_TUNING_ROWS = 600
_PILOT_ROWS = 100  # and a tenth more for each input: as a rule they show the structure

# The factors on the search kernel's scale at which each profile is about as wide.
_WIDTHS = {"gaussian": 2.0, "matern": 0.7, "matern32": 0.3, "exponential": 0.3}
# Factors that just change the error.
_SCALE_STEP = 1.4
_RIDGE_STEP = 30.0
_AS_GOOD = 1.1  # errors within this factor are not told apart
_EXACT = 1e-6  # an error, in standard deviations, that counts as none
_NEGLIGIBLE = (3e-2, 2e-3)  # shares of the largest block or axis, which pruning tries in turn
_WORTH_EXACTNESS = 1.5  # the factor on the error that interpolating exact data may cost

_risk = attrgetter("risk")


def tuned(samples: Samples, settings: Settings) -> Solution:
    """The solution on all rows, with whatever `settings` leave open chosen for it."""
    count = len(samples.X)
    # The trend must leave the kernels enough rows to be tuned on.
    needed = max(_TUNING_ROWS, 6 * len(samples.trend), 20 * samples.X.shape[1])
    tuning = samples.thinned(min(needed, _LARGEST_EXACT))
    # With too many inputs for a structure, one length scale is tuned on what the trend leaves.
    is_wide = len(tuning.X) > _TUNING_ROWS and not has_rows_for_structure(tuning)
    if is_wide:
        detrended = Samples(samples.X, samples.detrended(samples.Y), Trend.of(samples.X, 0))
        tuning = detrended.thinned(_TUNING_ROWS)
    with one_blas_thread:
        system = _refine(_choose_structure(Search(tuning, settings)), settings)
        if settings.chooses_degree:
            system = _choose_degree(system, settings)
        if settings.ridge is None:
            system = _interpolate_if_exact(system, settings)

    if not is_wide:
        samples = replace(samples, trend=system.samples.trend)
    centres = settings.centres or (count if count <= _LARGEST_EXACT else _DEFAULT_CENTRES)
    if centres < count:
        grid = np.geomspace(ROUNDING, RIDGE_CEILING, 21).tolist()
        ridges = grid if settings.ridge is None else [max(settings.ridge, 1e-30)]
        return project(system.metric, ridges, samples, centres)
    if len(system.samples.X) < count:
        system = Search(samples, settings).solve(system.metric, system.ridge)
        if settings.ridge is None and not is_wide:
            system = _interpolate_if_exact(_line_search(system, ridge=_RIDGE_STEP), settings)
    return system.solution


def _choose_structure(search: Search) -> System:
    """The structure from a pilot fit to a few of the rows, or from all if that is not accurate.

    If the pilot fit is all but exact, the rest of the tuning stays on its rows too.
    """
    samples = search.samples
    rows = _PILOT_ROWS + _PILOT_ROWS * samples.X.shape[1] // 10
    if len(samples.X) > 1.5 * rows:
        pilot = replace(search, samples=samples.thinned(rows)).structure()
        if pilot.error < _EXACT:
            return pilot
        if pilot.error < 0.005 * samples.detrended(samples.Y).std() and pilot.ridge < 1e-5:
            return search.solve(pilot.metric, pilot.ridge)
    return search.structure()


def _refine(system: System, settings: Settings) -> System:
    """Choose all but the structure and the trend."""
    search = Search(system.samples, settings)
    system = _choose_profile(search, system)
    if settings.learns_structure(system.samples):
        refined = search.optimise(system, 4 * STEPS, rotate=True)
        system = min(system, refined, key=lambda option: option.risk * option.optimism)
        system = _prune(search, system)
    if settings.ridge is None:
        system = _line_search(system, ridge=_RIDGE_STEP)
    if not settings.isotropic:
        system = _line_search(system, curvature=0.5)
    if settings.length_scale is None:
        system = _line_search(system, scale=_SCALE_STEP)
    return system


def _choose_profile(search: Search, start: System) -> System:
    """Try the smoother profile, then rougher ones for as long as they keep up."""
    settings = search.settings
    has_free_scale = settings.length_scale is None
    if settings.kernel is not None:
        return start
    best = start
    ridge = ROUNDING if start.ridge < 10 * RIDGE_FLOOR else start.ridge
    for kernel, width in _WIDTHS.items():
        metric = replace(start.metric, kernel=kernel).scaled(width if has_free_scale else 1.0)
        trial = search.solve(metric, ridge)
        if has_free_scale and trial.risk < HOPELESS * best.risk:
            trial = _line_search(trial, scale=_SCALE_STEP)
        best = min(best, trial, key=_risk)
        if kernel != "gaussian" and trial.risk > _AS_GOOD * best.risk:
            break
    return best


def _prune(search: Search, whole: System) -> System:
    """Drop negligible blocks and axes, for faster predictions, unless that raises the error."""
    sizes = np.array([block.nonlinearity for block in whole.metric.blocks])
    for least in _NEGLIGIBLE:
        kept = compress(whole.metric.blocks, sizes >= least * sizes.max())
        metric = replace(whole.metric, blocks=[block.trimmed(least) for block in kept])
        if len(metric.stacked) < len(whole.metric.stacked):
            pruned = search.solve(metric, whole.ridge)
            if pruned.error < max(_AS_GOOD * whole.error, _EXACT):
                return pruned
    return whole


def _choose_degree(linear: System, settings: Settings) -> System:
    """A quadratic trend, if there are rows for it and the linear one is far behind.

    A near tie goes to the line, which does less harm far beyond the data.
    """
    samples = linear.samples
    width = samples.X.shape[1]
    if 3 * math.comb(width + 2, 2) > len(samples.X):
        return linear
    quadratic = System(linear.metric, linear.ridge, replace(samples, trend=Trend.of(samples.X, 2)))
    if quadratic.risk > linear.risk:
        return linear
    quadratic = _refine(quadratic, settings)
    return quadratic if HOPELESS * quadratic.risk < linear.risk else linear


def _interpolate_if_exact(best: System, settings: Settings) -> System:
    """Give up some accuracy to pass through data that shows no noise.

    A smooth kernel takes a kink for noise. The exponential one can follow kinks, so only noise
    makes it gain from a ridge.
    """
    samples = best.samples
    if np.abs(best.ridge * best.solution.coefficients).max() < _EXACT:
        return best
    options = [System(best.metric, ROUNDING, samples)]
    if options[0].risk <= best.risk:
        return options[0]
    rough = System(replace(best.metric, kernel="exponential"), ROUNDING, samples)
    smoothed = System(rough.metric, float(np.median(rough.solution.variances)), samples)
    if smoothed.error < 1.05 * rough.error:
        return best
    if settings.kernel is None and settings.length_scale is None:
        spline = System(replace(best.metric, kernel="matern32"), ROUNDING, samples)
        options += [rough, _line_search(spline, scale=_SCALE_STEP)]
    exact = min(options, key=_risk)
    return exact if exact.risk < _WORTH_EXACTNESS * best.risk else best


def _line_search(
    best: System, scale: float = 1.0, curvature: float = 1.0, ridge: float = 1.0
) -> System:
    """Divide by the given factors for as long as the risk falls by 1%, or else multiply by them."""
    start = best
    for power in (-1, 1):
        for _ in range(8):
            moved = best.ridge
            if ridge != 1:
                moved = min(max(moved * ridge**power, ROUNDING), RIDGE_CEILING)
                if moved == best.ridge:
                    break
            metric = best.metric.scaled(scale**power, curvature**power)
            if curvature**power > 1 and metric.relative_curvature(best.samples.X) > MOST_CURVATURE:
                break
            trial = System(metric, moved, best.samples)
            if not trial.risk < 0.99 * best.risk:
                break
            best = trial
        if best is not start:
            break
    return best
