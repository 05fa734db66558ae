"""Points that are evenly spread (Sobol, farthest-point sampling), and independent ones."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from kfin.arrays import Array, Indices
from kfin.compiled import compiled
from kfin.rkhs.kernels import squared_distances

_COMPILED_DRAWS = 10_000  # for fewer, handing the generator to numba costs more than it saves


def uniform_points(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Evenly spread points of the unit cube: the start of a scrambled Sobol sequence."""
    return qmc.Sobol(dimension, rng=rng).random_base2((count - 1).bit_length())[:count]


def normal_points(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Evenly spread standard normal points."""
    uniform = uniform_points(count, dimension, rng)
    return ndtri(uniform + 2.0**-31)  # Sobol points are multiples of 2**-30, zero included


def farthest_points(candidates: Array, taken: Array, count: int) -> Indices:
    """Up to `count` rows of `candidates`, each the farthest from those before and from `taken`."""
    gaps = squared_distances(candidates, taken).min(axis=1)
    chosen: list[int] = []
    while len(chosen) < count and gaps.max() > 0:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.square(candidates - candidates[chosen[-1]]).sum(axis=1))
    return np.array(chosen, np.intp)


def standard_normals(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """``rng.standard_normal((count, dimension))``: the same numbers, three times as fast."""
    if count * dimension < _COMPILED_DRAWS:
        return rng.standard_normal((count, dimension))
    draws = np.empty((count, dimension))
    with rng.bit_generator.lock:
        _fill(rng, draws.ravel())
    return draws


@compiled
def _fill(rng: np.random.Generator, out: Array) -> None:
    for i in range(len(out)):
        out[i] = rng.standard_normal()
