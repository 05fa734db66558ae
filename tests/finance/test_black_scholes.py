import numpy as np
import pytest
from scipy.stats import lognorm

from kfin.finance.black_scholes import black_scholes


@pytest.mark.parametrize("put", [False, True])
def test_the_price_is_the_discounted_mean_payoff_and_the_greeks_are_its_derivatives(put):
    law = lognorm(0.3 * 2**0.5, scale=90 * np.exp((0.04 - 0.3**2 / 2) * 2))
    payoff = law.expect(lambda s: abs(s - 100), **{"ub" if put else "lb": 100})
    price, delta, gamma = black_scholes([89.99, 90, 90.01], 100, 0.3, 2, 0.04, put=put)
    assert price[1] == pytest.approx(np.exp(-0.08) * payoff)
    assert delta[1] == pytest.approx((price[2] - price[0]) / 0.02)
    assert gamma[1] == pytest.approx((delta[2] - delta[0]) / 0.02)


def test_with_no_time_left_or_no_value_it_gives_the_payoff():
    spots, years = [0, 90, 110], np.array([[0], [-1]])
    assert np.allclose(black_scholes(spots, 100, 0.2, years, 0.05).price, [0, 0, 10])
    assert np.allclose(black_scholes(spots, 100, 0.2, years, 0.05, put=True).price, [100, 10, 0])
