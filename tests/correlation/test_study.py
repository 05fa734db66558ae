import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from kfin.correlation import allocation_study, sample_onion
from kfin.correlation.evaluation.study import hierarchical_risk_parity


def test_risk_parity_agrees_with_skfolio():
    from skfolio.optimization import HierarchicalRiskParity

    rng = np.random.default_rng(0)
    returns = rng.normal(size=(200, 11)) @ rng.uniform(0, 0.01, (11, 11))
    model = HierarchicalRiskParity().fit(returns)
    distances = squareform(np.sqrt((1 - np.corrcoef(returns.T).clip(-1, 1)) / 2), checks=False)
    order = leaves_list(linkage(distances, "ward", optimal_ordering=True))
    assert np.allclose(hierarchical_risk_parity(np.cov(returns.T), order), model.weights_)


def test_minimum_variance_breaks_its_promise_by_the_known_factor():
    study = allocation_study(np.tile(np.eye(20), (200, 1, 1)), window=60, rng=0)
    table = study.summary().loc["all"]
    assert table["over promised"]["minimum variance"] == pytest.approx(1 / (1 - 20 / 60), rel=0.05)
    assert table["over promised"]["equal weight"] == pytest.approx(1, abs=0.03)
    assert table.volatility["equal weight"] == pytest.approx(
        0.25 * np.exp(0.09) / np.sqrt(20), rel=0.02
    )
    # With no correlation, inverse variance is the true optimum.
    assert study.winners().winner["all"] == "inverse variance" and study.winners().low["all"] > 0


def test_regimes_are_kept_apart_and_workers_change_nothing():
    from joblib import parallel_config

    levels = np.tile([0.6, 0.1], 60)[:, None, None]
    arguments = levels + (1 - levels) * np.eye(6), ["stressed", "rally"] * 60
    study = allocation_study(*arguments, rng=0)
    assert (study.summary().low["stressed"] > study.summary().high["rally"]).all()
    with parallel_config("threading"):
        pd.testing.assert_frame_equal(
            allocation_study(*arguments, n_jobs=2, rng=0).risk, study.risk
        )


def test_bad_input_is_refused():
    matrices = sample_onion(3, 10, rng=0)
    with pytest.raises(ValueError, match="window is 10"):
        allocation_study(matrices, window=10)
    with pytest.raises(ValueError, match="one for each of 3"):
        allocation_study(matrices, ["rally"])
    with pytest.raises(ValueError, match="not positive definite"):
        allocation_study(np.ones((3, 4, 4)))
