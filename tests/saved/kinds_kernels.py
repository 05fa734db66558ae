"""A regression whose block keeps only a few centres, and an encoder of unlabelled vectors."""

import numpy as np

from kfin.rkhs import KernelEncoder, KernelRegressor

X = np.random.default_rng(0).normal(size=(60, 2))

KINDS = {
    "kernel_regressor_few_centres": (
        lambda: KernelRegressor().fit(X, np.logaddexp(0, X.sum(axis=1))),
        lambda model: [model.predict(X[:2] / 2), model.gradient(X[:2] / 2)],
    ),
    "kernel_encoder_of_vectors": (
        lambda: KernelEncoder("transport").fit(X[:20, 0], X[:20, 1]),
        lambda model: [model.decode([0.1, 0.5])],
    ),
}
