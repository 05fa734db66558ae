import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from kfin.plots import conditional_portfolios as plots
from kfin.portfolio import backtest, equal_weight, planted_market

PRICES = planted_market(30, 3, rng=0)[0]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_wealth_is_plotted_and_look_ahead_is_marked():
    run, peeking = (
        backtest(PRICES.to_numpy(), equal_weight, window=5, look_ahead=b) for b in (False, True)
    )
    solid, dashed = run.plot({"peeking": peeking}).lines
    np.testing.assert_array_equal(solid.get_xydata(), run.wealth.reset_index())
    assert (dashed.get_label(), dashed.get_linestyle()) == ("peeking (look-ahead)", "--")


def test_prices_are_plotted_over_their_first():
    lines = plots.normalised_prices(PRICES, 10).lines
    np.testing.assert_allclose(lines[1].get_ydata(), PRICES[1] / PRICES.iloc[0, 1])
    assert lines[-1].get_xdata()[0] == 10


def test_each_method_and_law_gets_its_own_draws():
    data, draws = np.split(np.random.default_rng(0).random((6, 2, 5)), [2])
    axes = plots.conditional_draws(
        dict(zip("ab", data, strict=True)), {"p": draws[:2], "q": draws[2:]}
    )
    assert axes[0, 1].get_title() == "q: a"
    shown = [points.get_offsets().T for points in axes[0, 1].collections]
    np.testing.assert_array_equal(shown, [data[0], draws[2]])


def test_volatilities_are_plotted_against_their_target():
    line, target = plots.realised_volatility(pd.DataFrame({"a": [9.0, 12.0]}), 10).lines
    assert (list(line.get_ydata()), line.get_label(), target.get_ydata()[0]) == ([9, 12], "a", 10)


def test_the_books_examples_run_and_see_the_crisis():
    page, names = (Path(__file__).parents[2] / "book/portfolios.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert np.quantile(names["draws"], 0.01) < 2 * names["returns"]["2010":"2019"].quantile(0.01)
