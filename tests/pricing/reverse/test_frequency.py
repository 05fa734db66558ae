import numpy as np
import pytest

from kfin.pricing.reverse.frequency import _stratified_count


def test_hits_that_were_priced_for_another_reason_are_not_counted_twice():
    counts = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        is_hit = rng.random(2000) < 0.2
        priced = (np.arange(2000) < 200) | (is_hit & (rng.random(2000) < 0.5))
        strata = np.zeros(2000, int)
        nothing = np.zeros(2000, bool)
        count, _, _ = _stratified_count(strata, priced, nothing, is_hit & priced, np.zeros(2000))
        counts.append(count / is_hit.sum())
    assert np.mean(counts) == pytest.approx(1, abs=0.04)


def test_strata_with_no_sample_may_all_be_wrong_at_once():
    strata = 2 * (np.arange(400) // 10) + 1
    nothing = np.zeros(400, bool)
    count, variances, _ = _stratified_count(strata, nothing, ~nothing, nothing, np.full(400, 0.5))
    assert count - 2 * np.sqrt(variances.sum()) <= 0
