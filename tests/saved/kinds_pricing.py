"""A book, and a surrogate whose outputs read different columns."""

import numpy as np

import kfin

X = 100 + 5 * np.random.default_rng(0).standard_normal((400, 6))


def engine(scenarios):
    return np.column_stack([scenarios[:, 0] * scenarios[:, 4], np.log(scenarios[:, 2])])


TRADES = {
    "product": kfin.Trade(lambda x: x.prod(axis=1), [0, 4], "$desk"),
    2: lambda x: np.log(x[:, 2]),
}
INSIDE = (X[:3] + 100) / 2

KINDS = {
    "book_surrogate": (
        lambda: kfin.BookSurrogate(TRADES, 60, rng=0).fit(X),
        lambda model: [model.predict(INSIDE), model.greeks(INSIDE).delta, [model.error_]],
    ),
    "surrogate_outputs": (
        lambda: kfin.Surrogate(engine, 80, rng=0).fit(X),
        lambda model: [model.predict(INSIDE), model.model_.gradient(INSIDE), model.summary()],
    ),
}
