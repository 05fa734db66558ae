import numpy as np
import pandas as pd
import pytest

from kfin.data import load_panel


def walks(names, days=200, freq="B", seed=0):
    dates = pd.date_range("2023-01-02", periods=days, freq=freq, name="date", unit="us")
    steps = np.random.default_rng(seed).normal(0, 0.01, (days, len(names)))
    return pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), dates, list(names))


def notes(panel, kind):
    return " ".join(panel.notes.note[panel.notes.kind == kind])


def test_defaults_apply_to_their_dataset_only(tmp_path):
    defaults = {"us20": {"assets": ["PEP", "KO"], "start": "2020", "end": "2020-02"}}
    prices = load_panel("us20", defaults=defaults).prices
    assert list(prices) == ["PEP", "KO"]
    assert list(prices.index[[0, -1]].strftime("%F")) == ["2020-01-02", "2020-02-28"]
    assert load_panel("us20", ["ko"], end="2020-01-03", defaults=defaults).prices.shape == (2, 1)
    walks("AB").to_csv(tmp_path / "book.csv")
    panel = load_panel(str(tmp_path / "book.csv"), defaults=defaults)
    assert (panel.name, panel.prices.shape, panel.volumes) == ("book.csv", (200, 2), None)


def test_volumes_and_read_options(tmp_path):
    (tmp_path / "A.csv").write_text("date,close,volume\n01/02/2024,1,5\n01/03/2024,1.1,6\n")
    panel = load_panel(tmp_path, read_options={"dayfirst": True})
    assert panel.volumes.A.to_dict() == {pd.Timestamp(2024, 2, 1): 5, pd.Timestamp(2024, 3, 1): 6}


@pytest.mark.parametrize("keep_gaps", [False, True])
def test_coins_beside_a_stock_lose_their_weekends(keep_gaps):
    prices = walks(["BTC", "ETH"], 280, "D").join(walks("A"))
    panel = load_panel(prices, keep_gaps=keep_gaps)
    pd.testing.assert_frame_equal(panel.prices, prices.dropna(), check_freq=False)
    assert "78 in between" in notes(panel, "Dropped days")
    assert len(load_panel(prices, ["BTC", "ETH"], keep_gaps=keep_gaps).prices) == 280


def test_a_late_listing_shortens_the_history_or_is_dropped():
    prices = walks("ABC")
    prices.iloc[:50, 2] = np.nan
    panel = load_panel(prices)
    assert panel.prices.shape == (150, 3)
    assert "50 at the start" in repr(panel) and "C (50)" in repr(panel)

    prices.iloc[:150, 2] = np.nan
    panel = load_panel(prices)
    assert panel.prices.shape == (200, 2)
    assert notes(panel, "Dropped asset").startswith("C: its 50 prices")
    assert load_panel(prices, ["A", "B", "C"]).prices.shape == (50, 3)
    assert load_panel(prices, keep_gaps=True).prices.isna().sum().tolist() == [0, 0, 150]


def test_scattered_gaps_do_not_turn_daily_returns_into_weekly_ones():
    prices = walks([f"S{i}" for i in range(60)])
    panel = load_panel(prices.mask(np.random.default_rng(1).random(prices.shape) < 0.02))
    assert len(panel.prices) >= 0.8 * len(
        prices.loc[panel.prices.index[0] : panel.prices.index[-1]]
    )
    assert (panel.notes.kind == "Dropped asset").sum() == 60 - panel.prices.shape[1] > 0
    assert "more in panel.notes" in repr(panel)


@pytest.mark.parametrize("keep_gaps", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_no_price_is_invented_and_every_loss_is_noted(seed, keep_gaps):
    rng = np.random.default_rng(seed)
    prices = walks("ABCDE", seed=seed).mask(rng.random((200, 5)) < 0.03)
    prices.iloc[: rng.integers(150), 0] = np.nan
    prices.iloc[rng.integers(50, 200) :, 1] = np.nan
    panel = load_panel(prices, keep_gaps=keep_gaps)
    pd.testing.assert_frame_equal(panel.prices, prices.reindex_like(panel.prices), check_freq=False)
    assert keep_gaps or panel.prices.notna().all(axis=None)
    lost = panel.notes.note[panel.notes.kind == "Dropped days"].str.split().str[0].astype(int).sum()
    assert lost + len(panel.prices) == len(prices[panel.prices.columns].dropna(how="all"))


def test_splits_are_refused_unless_trusted_and_zeros_ignored():
    prices = walks("ABC")
    prices.iloc[100:, 0] /= 4
    prices.iloc[150:, 1] *= 10
    prices.iloc[20, 2] = 0
    with pytest.raises(ValueError, match=r"(?s)A on 2023-05-22.*4-for-1.*trust=\['A', 'B'\]"):
        load_panel(prices)
    panel = load_panel(prices, trust=True)
    first, second = panel.notes.note[panel.notes.kind == "Jump, kept"]
    assert first.startswith("A: -75% on 2023-05-22")
    assert second.startswith("B: +")
    assert notes(panel, "Ignored").startswith("C: 1 zero") and len(panel.prices) == 199


def test_a_stale_close_is_refused():
    prices = walks("AB")
    prices.iloc[-60:, 1] = prices.iloc[-60, 1]
    with pytest.raises(ValueError, match="B on .*stays at"):
        load_panel(prices)


def test_a_total_loss_is_kept_for_a_backtest_and_a_lone_zero_is_a_gap():
    prices = walks("ABC")
    prices.iloc[150:, 0] = prices.iloc[70, 1] = prices.iloc[:5, 2] = 0
    kept = load_panel(prices, keep_gaps=True).prices
    assert (kept == 0).sum().tolist() == [50, 0, 0] and kept.isna().sum().tolist() == [0, 1, 5]


def test_rates_keep_their_zeros_and_signs():
    prices = walks("AR").eval("R = (R - 100) / 10")
    prices.iloc[0, 1] = 0
    panel = load_panel(prices, kinds={"R": "rate"})
    assert panel.notes.empty and (prices.R < 0).any()
    pd.testing.assert_frame_equal(panel.prices, prices, check_freq=False)


def test_the_checksum_follows_the_data_and_not_the_file(tmp_path):
    prices = walks("AB")
    prices[::-1].to_csv(tmp_path / "p.csv", sep=";", decimal=",")
    checksum = load_panel(prices).checksum
    assert load_panel(tmp_path / "p.csv").checksum == checksum
    changed = (prices + 1e-9, prices.add_prefix("X"), prices.shift(freq="7D"))
    assert checksum not in [load_panel(other).checksum for other in changed]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"data": "us21"}, "neither a dataset"),
        ({"assets": ["KO", "TSLA"]}, "names TSLA.*choose from AAPL"),
        ({"assets": ["KO", "ko"]}, "only once"),
        ({"assets": []}, "at least one"),
        ({"start": "01/02/2020"}, "start is '01/02/2020'"),
        ({"end": "2020-13"}, "end is '2020-13'"),
        ({"start": "2030"}, "runs from 1990-01-02 to 2022-12-28.*share 0 days"),
        ({"read_options": {"day_first": True}}, "day_first"),
        ({"read_options": "dayfirst"}, "pass a dict"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        load_panel(**arguments)


def test_returns_and_weekly_prices_do_not_pass_for_daily_prices():
    with pytest.raises(ValueError, match="like returns"):
        load_panel(walks("AB").pct_change())
    assert "52 rows make a year" in notes(load_panel(walks("AB", freq="W")), "Not daily")


def test_assets_that_never_overlap():
    prices = walks("AB")
    prices.iloc[:100, 0] = prices.iloc[100:, 1] = np.nan
    with pytest.raises(ValueError, match="share 0 days"):
        load_panel(prices, ["A", "B"])


def test_kept_gaps_are_named():
    prices = pd.DataFrame(100.0, pd.bdate_range("2024-01-01", periods=30), ["A", "B", "C"])
    prices.iloc[[5, 6, 28, 29], 2] = np.nan
    (note,) = load_panel(prices, keep_gaps=True).notes.note
    assert note == "C: no price on 4 days; it runs from 2024-01-01 to 2024-02-07"
