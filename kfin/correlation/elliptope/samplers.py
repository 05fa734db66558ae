"""Classical random correlation matrices, which learn nothing from data."""

import numpy as np
from numpy.typing import ArrayLike

from kfin.arrays import Array, as_finite
from kfin.checks import check_count, check_number, check_result_size
from kfin.finance.matrices import diagonals, to_correlation
from kfin.seeds import Seed, as_stream


def sample_onion(n: int, size: int, eta: float = 1.0, rng: Seed = None) -> Array:
    """(n, size, size) matrices with density proportional to det(C)^(eta - 1).

    ``eta=1`` is the onion method, uniform on the elliptope; other values are the extended onion.
    Each entry is 2 Beta(a, a) - 1 with a = eta - 1 + size / 2.

    Examples
    --------
    >>> sample_onion(5, 3, rng=0).shape
    (5, 3, 3)
    """
    shape, eta = _shape(n, size), check_number(eta, "eta", 0, strict=True)
    rng = as_stream(rng)
    # Normalised, each row of this factor is a uniform direction with the onion's Beta radius.
    # torch's LKJCholesky draws other radii, and its later rows spread too widely.
    factors = np.zeros(shape)
    factors[:, np.tri(size, k=-1, dtype=bool)] = rng.standard_normal((n, size * (size - 1) // 2))
    diagonals(factors)[:] = np.sqrt(rng.chisquare(2 * eta + np.arange(size)[::-1], (n, size)))
    return to_correlation(factors @ factors.mT)


def sample_vine(n: int, size: int, concentration: float, rng: Seed = None) -> Array:
    """(n, size, size) matrices from a C-vine whose partial correlations are 2 Beta(c, c) - 1.

    A small `concentration` c gives large entries of both signs; far under ``size / 8``, the
    matrices are singular to rounding.

    >>> sample_vine(5, 3, concentration=2, rng=0).shape
    (5, 3, 3)
    """
    shape = _shape(n, size)
    concentration = check_number(concentration, "concentration", 0, strict=True)
    draws = as_stream(rng).beta(concentration, concentration, (n, size * (size - 1) // 2))
    factors = np.zeros(shape)
    factors[:, np.tri(size, k=-1, dtype=bool)] = 2 * draws - 1
    unexplained = np.sqrt(1 - factors[..., :-1] ** 2).cumprod(axis=2)
    diagonals(factors)[:] = 1
    factors[..., 1:] *= unexplained
    return to_correlation(factors @ factors.mT)


def sample_with_spectrum(
    eigenvalues: ArrayLike, perron_frobenius: bool = False, rng: Seed = None
) -> Array:
    """One (d, d) matrix for each row of (n, d) `eigenvalues`, by Davies and Higham's rotations.

    Each row is non-negative and sums to d. With `perron_frobenius`, assets change sign so that the
    first eigenvector is positive, which keeps the spectrum.

    >>> np.linalg.eigvalsh(sample_with_spectrum([2, 0.7, 0.3], rng=0))
    array([[0.3, 0.7, 2. ]])
    """
    from scipy.stats import random_correlation

    rows = np.atleast_2d(as_finite(eigenvalues, "eigenvalues"))
    size = rows.shape[-1]
    is_table = rows.ndim == 2 and size >= 2 and len(rows)
    if not is_table or rows.min() < -1e-9 or np.abs(rows.mean(axis=1) - 1).max() > 1e-6:
        raise ValueError(
            f"eigenvalues of shape {rows.shape} are not spectra of correlation matrices; pass rows "
            "of two or more non-negative numbers that average 1."
        )
    _shape(len(rows), size)
    rng, rows = as_stream(rng), np.maximum(rows, 0)
    rows /= rows.mean(axis=1, keepdims=True)
    matrices = to_correlation(
        np.stack([random_correlation.rvs(row, rng, tol=1e-9) for row in rows])
    )
    if perron_frobenius:
        signs = np.where(np.linalg.eigh(matrices)[1][..., -1] < 0, -1, 1)
        matrices *= signs[..., None] * signs[:, None]
    return matrices


def _shape(n: int, size: int) -> tuple[int, int, int]:
    shape = check_count(n, "n"), check_count(size, "size", 2), int(size)
    check_result_size(*shape)
    return shape
