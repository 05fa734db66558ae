import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.known_paths import planted_garch
from kfin.series import (
    LogReturns,
    PathModel,
    autocorrelation,
    backtest_var,
    expected_shortfall,
    ljung_box,
    portfolio_returns,
    stylised_facts,
    value_at_risk,
)
from kfin.series.risk import coverage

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
    found = coverage.coverage_tests(breaches, 0.01)
    assert found["Kupiec p"] == pytest.approx(expected)
    pairs = pd.crosstab(breaches[:-1], breaches[1:])
    expected = stats.chi2_contingency(pairs, correction=False, lambda_=0).pvalue
    assert found["Christoffersen p"] == pytest.approx(expected)
    both = stats.chi2.isf([found["Kupiec p"], expected], 1).sum()
    assert found["joint p"] == pytest.approx(stats.chi2.sf(both, 2))
    assert coverage.coverage_tests(np.zeros(50, bool), 0.01)["Christoffersen p"] == 1


def test_the_traffic_light_has_basels_zones():
    zones = [coverage.basel_zone(np.arange(250) < count, 0.01) for count in range(12)]
    assert zones == ["green"] * 5 + ["yellow"] * 5 + ["red"] * 2


@pytest.mark.parametrize("law", [stats.norm(), stats.t(5)])
def test_the_shortfall_test_has_its_size_and_some_power(law):
    var, returns = law.isf(0.025), law.rvs((300, 1000), random_state=0)
    shortfall = law.expect(lb=var, conditional=True)
    right, low = (
        np.mean([coverage.shortfall_test(scale * r, var, shortfall, 0.025) < 0.05 for r in returns])
        for scale in (1, 1.3)
    )
    assert right < 0.08 and low > 0.85


def test_loss_and_its_test_match_other_libraries():
    from statsmodels.regression.linear_model import OLS

    returns, var = np.random.default_rng(0).standard_normal((2, 900))
    loss = coverage.quantile_loss(returns, var, 0.01)
    assert loss == pytest.approx((returns + var) * (0.01 - (returns < -var)))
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
        backtest_var(prices, window=550, refit=100, per_asset=per_asset, rng=0)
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
    gjr = arch_model(returns, o=1, dist="t").fit(last_obs=500, disp="off")
    sigma = np.sqrt(gjr.forecast(start=499).variance.iloc[:-1, 0].to_numpy())
    expected = -gjr.params["mu"] - sigma * np.nanquantile(gjr.std_resid, 0.01, method="weibull")
    np.testing.assert_allclose(100 * result.var["portfolio GJR"], expected, rtol=0.05)
    breaches = (returns.iloc[500:] < -rolling.shift().iloc[500:]).sum()
    assert result.summary().loc["historical", "breaches"] == breaches


@pytest.mark.parametrize("horizon", [1, 10])
def test_the_backtest_forecasts_what_a_user_would_get(horizon):
    model, weights, settings = PathModel(noise="gaussian"), np.array([1.5, -0.5]), {"window": 660}
    result = backtest_var(
        PRICES, weights, model=model, horizon=horizon, n_scenarios=40_000, rng=0, **settings
    )
    assert not hasattr(model, "prices_")
    past, today = PRICES[:-horizon], PRICES.iloc[-1 - horizon]
    ends = model.fit(past[:661]).update(past[661:]).scenarios(40_000, horizon, rng=1)
    pnl, last = (ends / today - 1) @ weights, result.var.iloc[-1]
    assert last["gaussian"] == pytest.approx(value_at_risk(pnl), rel=0.04)
    assert result.shortfall["gaussian"].iloc[-1] == pytest.approx(expected_shortfall(pnl), rel=0.04)
    assert result.returns[700] == pytest.approx((PRICES.iloc[-1] / today - 1) @ weights)
    assert len(result.returns) == 40 // horizon
    np.testing.assert_allclose(last.drop("historical"), last["gaussian"], rtol=0.35)


def test_the_backtest_rejects_a_model_that_is_too_calm_and_plots_it():
    class Calm:
        def fit(self, rows):
            self.scale = 0.5 * rows.std(axis=0)

        def sample(self, n, rng):
            return self.scale * rng.standard_normal((n, 2))

    result = backtest_var(
        PRICES, model={"calm": PathModel([LogReturns()], Calm())}, window=400, rng=0
    )
    calm = result.summary().loc["calm"]
    assert calm["Basel zone"] == "red" and max(calm[["joint p", "ES p"]]) < 1e-4
    assert calm["t vs filtered"] > 2
    np.testing.assert_array_equal(result.plot()[0].lines[1].get_ydata(), -result.var["calm"])


def test_the_backtest_sorts_dates_held_as_text_and_screens():
    dated = PRICES.set_axis(pd.bdate_range("2020-01-01", periods=701, unit="us"))
    plain, text = (
        backtest_var(p, window=690, rng=0)
        for p in (dated, dated.set_axis(dated.index.astype(str))[::-1])
    )
    pd.testing.assert_frame_equal(plain.var, text.var)
    dated.iloc[300:, 0] /= 4
    with pytest.raises(ValueError, match="A on 2021-02-24.*split"):
        backtest_var(dated, window=690)
    backtest_var(dated, window=690, trust=["A"])


def test_the_backtest_does_not_depend_on_the_workers():
    from joblib import parallel_config

    one = backtest_var(PRICES, window=650, refit=25, rng=0)
    with parallel_config(backend="threading"):
        two = backtest_var(PRICES, window=650, refit=25, rng=0, n_jobs=2)
    pd.testing.assert_frame_equal(one.var, two.var)


def test_a_history_too_short_to_backtest_is_refused():
    with pytest.raises(ValueError, match="701 rows and window is 1000"):
        backtest_var(PRICES)
