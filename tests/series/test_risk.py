import numpy as np
import pandas as pd
import pytest
from scipy import stats

from kfin.series import (
    CommonVolatility,
    Garch,
    autocorrelation,
    backtest_var,
    coverage,
    expected_shortfall,
    ljung_box,
    portfolio_returns,
    stylised_facts,
    value_at_risk,
)
from kfin.series.references import planted_garch

PRICES = pd.DataFrame(planted_garch(700, 0.5 + 0.5 * np.eye(2), 0.0, rng=0)[0], columns=["A", "B"])


def test_portfolio_weights_are_matched_by_name():
    paths = np.array([[[10, 20], [11, 10]], [[10, 20], [10, 22]]])
    returns = portfolio_returns(paths, {"B": -1.0, "A": 2.0}, assets=["A", "B"])
    np.testing.assert_allclose(returns, [[0, 0.7], [0, -0.1]])
    with pytest.raises(ValueError, match="unknown \\['Z'\\]"):
        portfolio_returns(paths, {"Z": 1.0}, assets=["A", "B"])


def test_coverage_tests_are_g_tests():
    breaches = np.random.default_rng(0).random(2000) < 0.02
    breaches[100:104] = True
    counts = [breaches.sum(), (~breaches).sum()]
    expected = stats.power_divergence(counts, [20, 1980], lambda_=0).pvalue
    assert coverage.kupiec(breaches, 0.01) == pytest.approx(expected)
    pairs = pd.crosstab(breaches[:-1], breaches[1:])
    expected = stats.chi2_contingency(pairs, correction=False, lambda_=0).pvalue
    assert coverage.christoffersen(breaches) == pytest.approx(expected)
    assert coverage.christoffersen(np.zeros(50, bool)) == 1


def test_loss_and_its_test_match_other_libraries():
    from sklearn.metrics import mean_pinball_loss
    from statsmodels.regression.linear_model import OLS

    returns, var = np.random.default_rng(0).standard_normal((2, 900))
    loss = coverage.quantile_loss(returns, var, 0.01)
    assert loss.mean() == pytest.approx(mean_pinball_loss(returns, -var, alpha=0.01))
    fit = OLS(loss, np.ones(900)).fit(cov_type="HAC", cov_kwds={"maxlags": 9})
    assert coverage.diebold_mariano(loss) == pytest.approx(fit.tvalues[0])


def test_diagnostics_match_statsmodels_and_scipy():
    from statsmodels.stats.diagnostic import acorr_ljungbox
    from statsmodels.tsa.stattools import acf

    returns = np.log(PRICES).diff().dropna()
    expected, p_values = acf(returns["B"], nlags=10), acorr_ljungbox(returns["B"], 10)["lb_pvalue"]
    np.testing.assert_allclose(autocorrelation(returns, 10)["B"], expected[1:])
    assert ljung_box(returns)["B"] == pytest.approx(p_values[10])
    facts = stylised_facts(returns).iloc[0]
    assert facts["excess kurtosis"] == pytest.approx(stats.kurtosis(returns).mean())
    assert facts["cross-correlation"] == pytest.approx(returns.corr().iloc[0, 1])
    assert facts["joint tail"] == pytest.approx((returns.rank() <= 35).all(axis=1).sum() / 35)


@pytest.mark.parametrize("per_asset", [True, False])
def test_the_backtest_never_sees_the_day_it_forecasts(per_asset):
    crashed = PRICES.copy()
    crashed.iloc[600:] *= 0.8
    calm, hit = (
        backtest_var(prices, window=400, refit=150, per_asset=per_asset, rng=0)
        for prices in (PRICES, crashed)
    )
    np.testing.assert_allclose(calm.var.loc[:600], hit.var.loc[:600], rtol=1e-12)
    assert hit.breaches.loc[600].all()
    assert (hit.var.loc[601] > calm.var.loc[601]).all()


def test_backtest_baselines_match_arch_and_pandas():
    from arch import arch_model

    result = backtest_var(PRICES, {"B": 1.0}, window=500, rng=0)
    returns = 100 * PRICES["B"].pct_change().dropna()
    rolling = returns.rolling(500).apply(
        lambda x: -np.quantile(x, 0.01, method="weibull"), raw=True
    )
    np.testing.assert_allclose(100 * result.var["historical"], rolling.shift().iloc[500:])
    normal, student = (
        arch_model(returns, dist=law).fit(last_obs=500, disp="off") for law in ("normal", "t")
    )
    for method, fit, quantile in [
        ("Gaussian GARCH", normal, stats.norm.ppf(0.01)),
        ("Student t GARCH", student, student.model.distribution.ppf(0.01, [student.params["nu"]])),
        ("filtered historical", student, np.nanquantile(student.std_resid, 0.01, method="weibull")),
    ]:
        sigma = np.sqrt(fit.forecast(start=499).variance.iloc[:-1, 0].to_numpy())
        expected = -(fit.params["mu"] + sigma * quantile)
        np.testing.assert_allclose(100 * result.var[method], expected, rtol=0.05)
    breaches = (returns.iloc[500:] < -rolling.shift().iloc[500:]).sum()
    assert result.summary().loc["historical", "breaches"] == breaches


def test_the_backtest_forecasts_what_the_maps_generate():
    returns, weights = PRICES.pct_change().iloc[1:], np.array([1.5, -0.5])
    garch = Garch().fit(returns.iloc[:500])
    common = CommonVolatility().fit(garch.forward(returns.iloc[:500]))
    noise = common.forward(garch.forward(returns.iloc[:500])).to_numpy()[:, None]
    past = returns.iloc[:-1]
    last_day = garch.inverse(common.inverse(noise, garch.forward(past)), past)[:, 0] @ weights
    result = backtest_var(PRICES, weights, window=500, rng=0)
    assert result.var["filtered + common"].iloc[-1] == pytest.approx(value_at_risk(last_day))
    assert result.shortfall["filtered + common"].iloc[-1] == pytest.approx(
        expected_shortfall(last_day)
    )


def test_the_backtest_does_not_depend_on_the_workers():
    from joblib import parallel_config

    one = backtest_var(PRICES, window=500, refit=100, rng=0)
    with parallel_config(backend="threading"):
        two = backtest_var(PRICES, window=500, refit=100, rng=0, n_jobs=2)
    pd.testing.assert_frame_equal(one.var, two.var)


def test_a_history_too_short_to_backtest_is_refused():
    with pytest.raises(ValueError, match="701 rows.*at least 1002"):
        backtest_var(PRICES)
