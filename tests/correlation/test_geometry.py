import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq, minimize, minimize_scalar

from kfin import correlation
from kfin.correlation import (
    correlation_mean,
    fisher_rao_distance,
    geodesic,
    hilbert_distance,
    mean_residual,
    nearest_correlation,
    sample_onion,
)
from kfin.correlation.elliptope.means import MEANS


def pair(rho):
    return np.array([[1, rho], [rho, 1.0]])


def cost(point, matrices):
    if np.linalg.eigvalsh(point)[0] <= 1e-12:
        return 1e9
    return np.sum(fisher_rao_distance(point, matrices) ** 2)


def test_distance_geodesic_and_barycentre_agree_with_pyriemann():
    from pyriemann.geometry.distance import distance_riemann
    from pyriemann.geometry.geodesic import geodesic_riemann
    from pyriemann.geometry.mean import mean_riemann

    stack = sample_onion(5, 7, eta=4, rng=0)
    A, B = stack[:2]
    assert fisher_rao_distance(stack, A) == pytest.approx(
        [distance_riemann(C, A) for C in stack], abs=1e-9
    )
    assert fisher_rao_distance(stack, stack[::-1])[1] == pytest.approx(
        distance_riemann(B, stack[3])
    )
    assert np.allclose(geodesic(A, B, [0, 0.3, 1]), [A, geodesic_riemann(A, B, 0.3), B])
    assert np.allclose(correlation_mean(stack, "riemannian"), mean_riemann(stack), atol=1e-7)


def test_distance_between_nearly_singular_matrices():
    rho = 1 - 2.0**-27
    assert fisher_rao_distance(pair(rho), pair(-rho)) == pytest.approx(
        np.sqrt(2) * np.log((1 + rho) / (1 - rho)), rel=1e-8
    )


def test_the_geodesic_leaves_the_elliptope():
    assert np.allclose(geodesic(pair(-0.75), pair(0.75), 0.5), np.sqrt(1 - 0.75**2) * np.eye(2))


def test_hilbert_distance_is_the_log_cross_ratio():
    A, B = sample_onion(2, 4, rng=1)

    def smallest(t):
        return np.linalg.eigvalsh(A + t * (B - A))[0]

    before, after = brentq(smallest, -100, 0), brentq(smallest, 1, 100)
    assert hilbert_distance(A, B) == pytest.approx(
        np.log((1 - before) * after / (-before * (after - 1)))
    )


@pytest.mark.parametrize(
    "rhos", [(-0.75, 0.75), (-0.2, 0.9), (-0.95, 0.95), (-0.99, 0.97), (-0.97, 0.99)]
)
def test_two_by_two_frechet_mean_is_the_global_minimum(rhos):
    matrices = np.array([pair(rho) for rho in rhos])
    halves = [
        minimize_scalar(lambda rho: cost(pair(rho), matrices), bounds=bounds).fun
        for bounds in [(-0.999, 0), (0, 0.999)]
    ]
    assert cost(correlation_mean(matrices), matrices) <= min(halves) + 1e-9


def test_constrained_means_match_brute_force_and_differ():
    matrices = np.array(
        [
            [[1, 0.8, 0.5], [0.8, 1, 0.1], [0.5, 0.1, 1]],
            [[1, -0.5, 0.3], [-0.5, 1, 0.6], [0.3, 0.6, 1]],
        ]
    )
    found = {}
    for method, targets in [("frechet", matrices), ("projected", geodesic(*matrices, 0.5))]:

        def objective(x, targets=targets):
            return cost(np.array([[1, x[0], x[1]], [x[0], 1, x[2]], [x[1], x[2], 1]]), targets)

        search = minimize(objective, [0.1] * 3, method="Nelder-Mead", options={"xatol": 1e-7})
        found[method] = correlation_mean(matrices, method)
        assert found[method][np.triu_indices(3, 1)] == pytest.approx(search.x, abs=1e-5)
    assert np.abs(found["frechet"] - found["projected"]).max() > 1e-4


@pytest.mark.parametrize("size", [2, 5, 20])
def test_means_converge_and_ignore_the_order_of_assets(size):
    matrices = sample_onion(6, size, rng=size)
    mean = correlation_mean(matrices)
    assert mean_residual(mean, matrices) < 1e-8 < mean_residual(matrices.mean(axis=0), matrices)
    assert (np.diag(mean) == 1).all()
    assert np.allclose(correlation_mean(matrices[:, ::-1, ::-1]), mean[::-1, ::-1], atol=1e-6)


def test_means_of_nearly_singular_matrices():
    noise = np.random.default_rng(0).uniform(-0.4, 0.9, (4, 12, 12))
    matrices = nearest_correlation(np.where(np.eye(12), 1, noise + noise.mT))
    assert mean_residual(correlation_mean(matrices), matrices) < 1e-8


@pytest.mark.parametrize("method", MEANS)
def test_labels_are_matched_by_name(method):
    frame = pd.DataFrame(sample_onion(1, 3, rng=0)[0], list("abc"), list("abc"))
    shuffled = frame.loc[list("cab"), list("bca")]
    pd.testing.assert_frame_equal(correlation_mean([frame, shuffled], method), frame, atol=1e-7)
    assert fisher_rao_distance(frame, shuffled) < 1e-12


@pytest.mark.parametrize(
    "call", [nearest_correlation, correlation_mean, lambda A: geodesic(A, A, 0.5)]
)
@pytest.mark.parametrize(
    ("matrix", "message"),
    [(np.ones((2, 3)), "square"), ([[1, 0.5], [0.4, 1]], "not symmetric"), (pair(np.nan), "nan")],
)
def test_bad_matrices_are_refused(call, matrix, message):
    with pytest.raises(ValueError, match=message):
        call(matrix)


def test_means_refuse_what_they_cannot_average():
    with pytest.raises(ValueError, match="not positive definite"):
        correlation_mean([pair(1.0), pair(0.0)])
    with pytest.raises(ValueError, match="not covariances"):
        correlation_mean([2 * pair(0.1)])
    with pytest.raises(ValueError, match="method is 'M4'"):
        correlation_mean([pair(0.1)], "M4")
    with pytest.raises(ValueError, match="matching sizes"):
        fisher_rao_distance(np.eye(2), np.eye(3))


@pytest.mark.parametrize(
    "call",
    [
        lambda stack: correlation_mean(stack, "euclidean"),
        lambda stack: correlation_mean(stack, "frechet"),
        lambda stack: mean_residual(np.eye(4), stack),
        lambda stack: correlation.summary_features(stack),
        lambda stack: correlation.matrix_facts(stack),
        lambda stack: correlation.allocation_study(stack),
        lambda stack: correlation.ReplayGenerator().fit(stack),
        lambda stack: correlation.LogGaussianGenerator().fit(stack),
        lambda stack: correlation.CorrelationGenerator(1).fit(stack),
        lambda stack: correlation.CorrGAN(4, 1).fit(stack),
        lambda stack: correlation.SPDNet(1).fit(stack, [0, 1] * 6),
    ],
)
def test_every_call_refuses_a_matrix_with_a_negative_variance(call):
    stack = sample_onion(12, 4, rng=0)
    stack[7] = 1.4 * np.eye(4) - 0.4
    with pytest.raises(ValueError, match="eigenvalue of -0.2"):
        call(stack)


def test_singular_matrices_in_single_precision_can_be_averaged():
    singular = np.corrcoef(np.random.default_rng(0).normal(size=(100, 5))).astype(np.float32)
    assert np.allclose(correlation_mean([singular, singular], "euclidean"), singular, atol=1e-6)
