import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern, RationalQuadratic

from kfin.rkhs.kernels import KERNELS, expand, gram, gram_gradient, profile
from kfin.rkhs.regression.likelihood import slopes
from kfin.rkhs.regression.metric import Block, Metric
from kfin.rkhs.regression.solvers import Samples, System

ORACLES = {
    "gaussian": RBF(),
    "matern": Matern(nu=3.5),
    "inverse_multiquadric": RationalQuadratic(alpha=0.5),
    "exponential": Matern(nu=0.5),
}


@pytest.mark.parametrize("width", [3, 60])
@pytest.mark.parametrize("kernel", KERNELS)
def test_gram_and_expansion_match_scikit_learn(kernel, width):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(2, 30, width)) / width**0.5
    coefficients = rng.normal(size=(30, 2))
    assert_allclose(gram(kernel, X, Y), ORACLES[kernel](X, Y), atol=1e-13)
    assert_allclose(gram(kernel, X, X).diagonal(), 1)
    expected = ORACLES[kernel](X, Y) @ coefficients
    assert_allclose(expand(kernel, X, Y, coefficients), expected, atol=1e-12)


def test_threaded_expansion_matches_the_plain_formula(monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 3)
    rng = np.random.default_rng(1)
    Z, centres, weights = rng.normal(size=(9000, 2)), rng.normal(size=(300, 2)), np.ones((300, 1))
    expected = np.exp(-cdist(Z, centres)) @ weights
    assert_allclose(expand("exponential", Z, centres, weights), expected, rtol=1e-13)


@pytest.mark.parametrize("kernel", KERNELS)
def test_derivatives_match_differences(kernel):
    squared = np.linspace(0.1, 6, 40)
    for order in (0, 1):
        rise = profile(kernel, squared + 1e-6, order) - profile(kernel, squared - 1e-6, order)
        assert_allclose(profile(kernel, squared, order + 1), rise / 2e-6, atol=1e-8)
    X, Y = np.random.default_rng(2).normal(size=(2, 5, 2))
    rise = gram(kernel, X + [0, 1e-6], Y) - gram(kernel, X - [0, 1e-6], Y)
    assert_allclose(gram_gradient(kernel, X, Y)[..., 1], rise / 2e-6, atol=1e-8)


def curved_system(position):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(25, 3))
    samples = Samples(X, np.sin(X[:, :2]), np.column_stack([np.ones(25), X]))
    transforms = rng.normal(size=(3, 3)) + position[:9].reshape(3, 3)
    weights, ridge = np.exp(position[9:11]), 1e-2 * np.exp(position[11])
    blocks = [
        Block.around(X, a, 0.5, w) for a, w in zip(np.split(transforms, [1]), weights, strict=True)
    ]
    return System(Metric("matern", blocks), ridge, samples), samples


def test_leave_one_out_residuals_match_refitting():
    system, samples = curved_system(np.zeros(12))
    for row in (0, 7, 24):
        rest = samples.take(np.delete(np.arange(25), row))
        refit, point = System(system.metric, system.ridge, rest), samples.take([row])
        guess = system.metric.gram(point.X, rest.X) @ refit.coefficients + point.trend @ refit.trend
        assert_allclose(system.solution.residuals[[row]], point.Y - guess, atol=1e-11)
        assert_allclose(system.solution.variances[[row]], refit.variance(point.X, point.trend))


def test_likelihood_gradient_matches_differences():
    system, samples = curved_system(np.zeros(12))
    rises = [
        curved_system(step)[0].deviance() - curved_system(-step)[0].deviance()
        for step in 1e-6 * np.eye(12)
    ]
    gradient = np.concatenate([np.ravel(part) for part in slopes(system, samples.X)])
    assert_allclose(gradient, np.array(rises) / 2e-6, atol=1e-7)
