"""A conditional generator whose outcome is positive, asked beyond its data."""

import numpy as np

import kfin

X, NOISE = np.random.default_rng(0).standard_normal((2, 120))

KINDS = {
    "conditional_positive": (
        lambda: kfin.ConditionalGenerator(rng=0).fit(X, np.exp(X + 0.3 * NOISE)),
        lambda model: [model.mean([0.0, 6.0]), model.sample([0.0, 6.0], 2)],
    ),
}
