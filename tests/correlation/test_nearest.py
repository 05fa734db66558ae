import numpy as np
import pandas as pd
import pytest

from kfin import ConvergenceError, nearest_correlation
from kfin.correlation import sample_onion
from kfin.correlation.elliptope import nearest


def broken(size, seed, scale=1.0):
    noise = np.triu(np.random.default_rng(seed).uniform(-scale, scale, (size, size)), 1)
    return noise + noise.T + np.eye(size)


def test_highams_example():
    repaired = nearest_correlation([[1, 1, 0], [1, 1, 1], [0, 1, 1]])
    assert repaired[np.triu_indices(3, 1)] == pytest.approx([0.7607, 0.1573, 0.7607], abs=5e-5)


@pytest.mark.parametrize("size", [4, 30])
def test_agrees_with_skfolio(size):
    from skfolio.utils.stats import cov_nearest

    matrix = broken(size, 1)
    expected = cov_nearest(matrix, higham=True, higham_max_iteration=5000)
    assert np.allclose(nearest_correlation(matrix), expected, atol=1e-6)


@pytest.mark.parametrize("scale", [0.7, 1.9])
@pytest.mark.parametrize("floor", [1e-8, 0.1])
def test_result_is_valid_and_no_valid_matrix_is_nearer(scale, floor):
    stack = np.array([broken(12, seed, scale) for seed in range(5)])
    repaired = nearest_correlation(stack, floor)
    np.linalg.cholesky(repaired)
    assert (repaired == repaired.mT).all() and (np.diagonal(repaired, 0, 1, 2) == 1).all()
    assert np.linalg.eigvalsh(repaired)[:, 0] == pytest.approx(floor, rel=1e-4)
    others = (1 - floor) * sample_onion(50, 12, rng=0) + floor * np.eye(12)
    for matrix, result in zip(stack, repaired, strict=True):
        assert np.sum((matrix - result) * (others - result), axis=(1, 2)).max() < 0


def test_valid_matrices_come_back_unchanged_with_their_labels():
    frame = pd.DataFrame(sample_onion(1, 3, rng=0)[0], list("xyz"), list("xyz"))
    pd.testing.assert_frame_equal(nearest_correlation(frame), frame, check_exact=True)
    assert nearest_correlation([[5.0]]) == [[1.0]]


@pytest.mark.parametrize("scales", [[0.01, 0.02, 0.015], [10, 10, 10], [1e-4, 1, 300]])
def test_covariances_and_percentages_keep_their_correlations(scales):
    for matrix in sample_onion(1, 3, rng=0)[0], np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1.0]]):
        repaired = nearest_correlation([matrix * np.outer(scales, scales), matrix])
        np.testing.assert_allclose(repaired[0], repaired[1], atol=1e-8)


@pytest.mark.parametrize(
    ("matrix", "message"), [([[1, 80], [80, 1]], "same units"), ([[0, 0.4], [0.4, 0]], "diagonal")]
)
def test_what_is_no_correlation_in_any_units_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        nearest_correlation(matrix)


def test_singular_matrices_are_lifted():
    np.linalg.cholesky(nearest_correlation(np.ones((6, 6))))


def test_stopping_short_raises(monkeypatch):
    monkeypatch.setattr(nearest, "_MAX_STEPS", 1)
    with pytest.raises(ConvergenceError, match="residual"):
        nearest_correlation(broken(10, 0))
