import numpy as np
import pandas as pd
import pytest
from scipy import stats

from kfin.finance.tail import expected_shortfall, value_at_risk


def test_risk_measures_match_the_normal_law():
    normal = stats.norm.ppf(np.arange(1, 200_000) / 200_000)
    pnl = pd.DataFrame({"one": normal, "two": 2 * normal + 1})
    assert value_at_risk(pnl).to_dict() == pytest.approx({"one": 2.32635, "two": 3.6527}, rel=1e-4)
    assert expected_shortfall(normal) == pytest.approx(2.3378, rel=1e-3)


@pytest.mark.parametrize("count", [99, 100, 250, 1001])
def test_risk_measures_match_slow_versions(count):
    pnl = np.random.default_rng(count).standard_t(3, (count, 2, 3))
    np.testing.assert_allclose(value_at_risk(pnl), -np.quantile(pnl, 0.01, 0, method="weibull"))
    slow = -np.sort(pnl.repeat(40, axis=0), axis=0)[:count].mean(axis=0)
    np.testing.assert_allclose(expected_shortfall(pnl), slow)


def test_too_few_outcomes_are_refused():
    with pytest.raises(ValueError, match="at least 100"):
        value_at_risk(np.arange(50.0))
