"""One kernel for many outputs, tuned in a dozen solves: for small fits that are made in thousands.

It is the recursive feature machine: fit, take the axes from the fit's average gradient outer
product, and fit again. Our change is to centre the gradients, since the linear trend takes their
mean. The kernel is tuned on the outputs' sum by marginal likelihood, and is then linear in them, so
that errors cancel wherever the outputs do.

References
----------
Radhakrishnan, Beaglehole, Pandit and Belkin (2024), Mechanism for feature learning in neural
networks and backpropagation-free machine learning models.
"""

from operator import attrgetter

import numpy as np

from kfin.arrays import Array
from kfin.rkhs.regression.expansion import Expansion
from kfin.rkhs.regression.metric import Block, Metric, typical_length
from kfin.rkhs.regression.regressor import KernelRegressor
from kfin.rkhs.regression.samples import Samples, Trend
from kfin.rkhs.regression.solvers import System
from kfin.rkhs.regression.structures import last_derivative
from kfin.rkhs.scaling import Scaling

_SCALES = (0.1, 0.3, 1.0)  # typical radii in length scales, from smooth to wiggly
_RIDGE = 1e-10  # the data are taken to be exact
_ROTATIONS = 3
_MINOR_AXIS = 0.03  # of the longest, at least: an input that seems idle still counts


def fit_shared(X: Array, Y: Array, discontinuous: bool = False) -> KernelRegressor:
    """A regressor of (N, P) outputs at distinct (N, D) points.

    If they are `discontinuous`, the kernel is the exponential, which does not ring round a jump,
    and each input is tried as the one along which the jump lies.
    """
    scaling = Scaling.of(X)
    x = scaling.standardise(X)
    trend = Trend.of(x, 1)
    outputs = Samples(x, Y, trend)
    total = Samples(x, Y.sum(axis=1, keepdims=True), trend)
    identity = np.eye(X.shape[1])

    kernel = "exponential" if discontinuous else "inverse_multiquadric"
    scales = _SCALES[:1] if discontinuous else _SCALES  # the exponential's scale hardly matters

    def likeliest(transforms: list[Array]) -> System:
        blocks = (
            Block.around(x, transform * scale / typical_length(x, transform), 0.0)
            for transform in transforms
            for scale in scales
        )
        systems = (System(Metric(kernel, [block]), _RIDGE, total) for block in blocks)
        return min(systems, key=attrgetter("deviance"))

    along_one = [np.diag(np.maximum(row, _MINOR_AXIS)) for row in identity if discontinuous]
    best = likeliest([identity, *along_one])
    for _ in range(_ROTATIONS if X.shape[1] > 1 else 0):
        fit = best if Y.shape[1] == 1 else System(best.metric, _RIDGE, outputs)
        shares, axes = gradient_axes(last_derivative(fit, 1))
        rotated = likeliest([(axes * np.sqrt(shares + _MINOR_AXIS**2)).T])
        if not rotated.deviance < best.deviance:
            break
        best = rotated
    solution = System(best.metric, _RIDGE, outputs).solution
    model = KernelRegressor(best.metric.kernel, degree=1)
    model.expansions_ = [Expansion.of(scaling, solution, np.ones(Y.shape[1]))]
    model.output_shape_ = Y.shape[1:]
    model.columns_ = None
    model.outputs_ = None
    return model


def gradient_axes(gradients: Array, trend_share: float = 0.0) -> tuple[Array, Array]:
    """The active subspace of (N, P, D) gradients: how much they vary along each axis, as a share of
    the most, and those axes as columns. A constant gradient counts for `trend_share`."""
    flat = gradients.reshape(-1, gradients.shape[2])
    changes = (gradients - gradients.mean(axis=0)).reshape(flat.shape)
    variances, axes = np.linalg.eigh(changes.T @ changes + trend_share * flat.T @ flat)
    return np.maximum(variances, 0) / max(variances.max(), 1e-300), axes
