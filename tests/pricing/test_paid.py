import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kfin
from kfin.pricing import call_pricer, total_of
from kfin.pricing.paid import Purse, checked_calls

POINTS = 100 + np.random.default_rng(0).normal(size=(300, 2))
TRUTH = POINTS.sum(axis=1)


class Engine:
    """It prices a row at a time, and stops for good at its `last` call."""

    def __init__(self, last=np.inf, error=RuntimeError, shift=0.0, noise=0.0):
        self.calls, self.last, self.error, self.shift, self.noise = 0, last, error, shift, noise
        self.rng = np.random.default_rng(0)

    def __call__(self, points):
        for _ in points:
            if self.calls >= self.last:
                raise self.error("no licence")
            self.calls += 1
        return points.sum(axis=1) + self.shift + self.noise * self.rng.normal(size=len(points))


def test_a_reused_output_array_is_copied():
    buffer = np.empty(300)

    def pricer(points):
        return np.sum(points, axis=1, out=buffer[: len(points)])

    assert_array_equal(call_pricer(pricer, POINTS), TRUTH)


@pytest.mark.parametrize("flag", [np.nan, -np.inf, 1.79e308, 3.4028e38, "mask", "raise"])
def test_every_kind_of_failure_spoils_its_own_row_alone(flag):
    def pricer(points):
        bad = points[:, 0] > 101.5
        if flag == "raise" and bad.any():
            raise ArithmeticError
        if flag == "mask":
            return np.ma.masked_array(points, np.c_[bad, 0 * bad])
        return np.where(bad[:, None], 0 if flag == "raise" else flag, points)

    expected = np.where(POINTS[:, 0] > 101.5, np.nan, TRUTH)
    assert_array_equal(call_pricer(total_of(pricer), POINTS, allow_nan=True), expected)
    with pytest.raises(ValueError, match=f"for {np.isnan(expected).sum()} of 300"):
        call_pricer(pricer, POINTS)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_cache_keeps_what_was_paid_for_before_a_crash(error, tmp_path):
    with pytest.raises((ValueError, KeyboardInterrupt), match="no licence"):
        call_pricer(Engine(250, error), POINTS, cache=tmp_path / "calls")
    assert_array_equal(call_pricer(engine := Engine(), POINTS, cache=tmp_path / "calls"), TRUTH)
    assert 50 <= engine.calls <= 50 + 8 + 3  # the rest, the broken batch and the check


def test_a_cache_drops_the_prices_of_another_pricer(tmp_path):
    call_pricer(Engine(), POINTS, cache=tmp_path)
    assert_array_equal(call_pricer(Engine(shift=1e-3), POINTS, cache=tmp_path), TRUTH + 1e-3)
    assert_array_equal(call_pricer(lambda x: x, POINTS, cache=tmp_path), POINTS)


def test_noise_is_not_taken_for_a_change(tmp_path):
    def engine(seed, shift):
        made = Engine(shift=shift, noise=0.1)
        made.rng = np.random.default_rng(seed)
        return made

    first = call_pricer(engine(0, 0), POINTS, cache=tmp_path)
    for seed in range(1, 20):
        assert_array_equal(call_pricer(engine(seed, 0), POINTS, cache=tmp_path), first)
    assert (call_pricer(engine(20, 2), POINTS, cache=tmp_path) - TRUTH).min() > 1


def test_no_point_is_paid_for_twice_even_after_saving(tmp_path):
    purse, engine = Purse(), Engine()
    calls = checked_calls(None, engine, 2, None, purse)
    rows = [0, 1, 0, 2, 1]
    assert_array_equal(purse.price([(calls, POINTS[rows])])[0], TRUTH[rows])
    kfin.save(calls, tmp_path / "calls.kfin")
    (loaded := kfin.load(tmp_path / "calls.kfin")).pricer = engine
    assert_array_equal(purse.price([(loaded, POINTS[:4])])[0], TRUTH[:4])
    assert engine.calls == purse.paid == 4


def test_a_file_of_another_kind_is_not_overwritten(tmp_path):
    (path := tmp_path / "prices.csv").write_text("date,close\n" * 50)
    with pytest.raises(ValueError, match="cache is"):
        call_pricer(Engine(), POINTS, cache=path)
    assert path.read_text() == "date,close\n" * 50


def test_an_old_fit_writes_nothing_into_the_cache_that_a_new_pricer_has_taken_over(tmp_path):
    purse, points = Purse(), np.arange(8.0).reshape(4, 2)
    old = checked_calls(None, lambda x: x[:, 0], 2, tmp_path, purse)
    purse.pricer(old)(points[:2])
    checked_calls(old, lambda x: x[:, 1], 2, tmp_path, purse)
    assert purse.pricer(old)(points).tolist() == [0, 2, 4, 6]
    assert not len(checked_calls(None, lambda x: x[:, 0], 2, tmp_path, purse).points)
