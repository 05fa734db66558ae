import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from kfin import load_dataset
from kfin.correlation import REGIMES, allocation_study, build_corpus, correlation_mean
from kfin.plots import ccorrgan as plots


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def corpus():
    return build_corpus(load_dataset("us20"), 5, size=6, rng=0)


def flat(level, size=4):
    return level + (1 - level) * np.eye(size)


def lines(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines}


def test_the_riemannian_mean_is_drawn_on_the_geodesic():
    pair = flat(-0.6, 2), flat(0.6, 2)
    drawn = lines(plots.five_means(*pair, {"M2": correlation_mean(pair, "riemannian")}))
    np.testing.assert_allclose(
        drawn["geodesic"][[0, 40, 80]], [[-0.6, 1], [0, 0.8], [0.6, 1]], atol=1e-9
    )
    np.testing.assert_allclose(drawn["M2"], [[0, 0.8]], atol=1e-7)


def test_a_corpus_shows_each_matrix_under_its_regime(corpus):
    panels = corpus.plot()[0]
    assert [panel.get_title() for panel in panels] == np.repeat(REGIMES, 2).tolist()
    shown = [panel.images[0].get_array() for panel in panels]
    np.testing.assert_array_equal(shown, corpus.matrices[[0, 3, 1, 4, 2, 5]])


def test_spectra_and_facts_are_those_of_a_known_matrix():
    sources = {"low": np.array([flat(0.2)] * 3), "high": np.array([flat(0.5)] * 3)}
    np.testing.assert_allclose(lines(plots.spectra(sources))["high"][:, 1], [2.5, 0.5, 0.5, 0.5])
    first = plots.six_facts(sources, 252)[0]
    np.testing.assert_allclose(first.lines[0].get_xydata(), [[0.2, 0], [0.5, 1]])
    assert [label.get_text() for label in first.get_yticklabels()] == list(sources)


def test_points_and_shares_keep_their_labels():
    points, regimes = np.arange(6.0).reshape(3, 2), np.array(["rally", "stressed", "rally"])
    panel = plots.principal_components({"real": (points, regimes)})[0]
    clouds = {cloud.get_label(): cloud.get_offsets().tolist() for cloud in panel.collections}
    assert clouds["stressed"] == [[2, 3]] and clouds["rally"] == [[0, 1], [4, 5]]
    texts = plots.confusion_matrix(pd.DataFrame([[0.9, 0.1], [0.3, 0.7]])).texts
    assert {text.get_position(): text.get_text() for text in texts}[0, 1] == "30%"


def test_a_study_shows_its_mean_risks(corpus):
    study = allocation_study(corpus.matrices, corpus.regimes, rng=0)
    bars = [bar.get_width() for bar in study.plot()[0].patches[:4]]
    np.testing.assert_allclose(bars, study.risk.loc["stressed"].mean())


def test_the_tail_crosses_one_percent_at_the_value_at_risk():
    returns = {"stressed": np.linspace(-0.1, 0.1, 2001)}
    levels, tails = plots.regime_risk({"stressed": np.array([flat(0.4), flat(0.6)])}, returns)
    losses, chances = lines(tails)["stressed"].T
    assert np.interp(0.01, chances, losses) == pytest.approx(0.098)
    assert lines(levels)["stressed"][-1] == pytest.approx([0.6, 1])
