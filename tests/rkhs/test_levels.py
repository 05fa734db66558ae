import numpy as np
import pytest

from kfin import ConditionalGenerator, KernelGenerator


def flagged(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=1000)
    return np.c_[x, x + rng.normal(size=1000) > 0.5, rng.choice([1, 2, 5], 1000)]


@pytest.mark.parametrize("seed", range(3))
def test_generated_flags_and_codes_keep_their_values_their_shares_and_their_link(seed):
    data = flagged(seed)
    draws = KernelGenerator(rng=seed).fit(data).sample(20_000)
    assert set(draws[:, 1]) == {0, 1} and set(draws[:, 2]) == {1, 2, 5}
    assert len(set(draws[:, 0])) == len(draws)
    assert np.allclose(draws.mean(axis=0), data.mean(axis=0), atol=0.05)
    assert np.allclose(np.corrcoef(draws.T), np.corrcoef(data.T), atol=0.05)


def test_a_conditional_flag_is_raised_as_often_as_it_should_be():
    x, flag, _ = flagged(0).T
    draws = ConditionalGenerator(rng=0).fit(x, flag).sample([-0.5, 0.5, 1.5], 4000)[..., 0]
    assert set(draws.ravel()) == {0, 1}
    assert np.allclose(draws.mean(axis=1), [0.159, 0.5, 0.841], atol=0.1)  # the normal law's


def test_a_legacy_random_state_is_refused_by_name():
    with pytest.raises(ValueError, match="rng is a RandomState"):
        KernelGenerator(rng=np.random.RandomState(0))
