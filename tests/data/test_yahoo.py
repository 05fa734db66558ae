"""yfinance's own `download` runs here; only the tickers that it would ask Yahoo about are fakes."""

import pandas as pd
import pytest

from kfin.data import load_panel

yfinance = pytest.importorskip("yfinance")
DAYS = pd.bdate_range("2023-01-02", "2023-06-30", name="Date")
ZONES = {"AAPL": "America/New_York", "7203.T": "Asia/Tokyo"}


class FakeTicker:
    """`Ticker.history` as documented: an exclusive end, and one month unless told otherwise."""

    _price_history = None

    def __init__(self, ticker):
        self.ticker = ticker

    def history(self, period, start, end, auto_adjust, **_):
        if self.ticker not in ZONES:
            raise yfinance.exceptions.YFRateLimitError
        days = DAYS[DAYS.to_series().between(start or "1900", end or "2100", inclusive="left")]
        if start is None and period != "max":
            days = days[-21:]
        bars = {"Close": days.day_of_year + (1000.0 if auto_adjust else 2000.0), "Volume": 7}
        return pd.DataFrame(bars, days.tz_localize(ZONES[self.ticker]))


@pytest.fixture(autouse=True)
def fake_yahoo(monkeypatch):
    monkeypatch.setattr(yfinance.multi, "Ticker", FakeTicker)


def test_adjusted_closes_on_local_dates_with_the_end_included():
    panel = load_panel("yahoo:aapl, 7203.T", start="2023-02-01", end="2023-02-03")
    assert panel.prices.to_dict("list") == dict.fromkeys(ZONES, [1032, 1033, 1034])
    assert list(panel.prices) == list(ZONES)
    assert list(panel.prices.index.day) == [1, 2, 3]
    assert (panel.volumes == 7).all(axis=None)


@pytest.mark.parametrize("end, days", [(None, 130), ("2023-03", 65)])
def test_no_start_means_the_whole_history(end, days):
    assert load_panel("yahoo:AAPL", end=end).prices.shape == (days, 1)


@pytest.mark.parametrize("tickers", ["MSFT", "AAPL,MSFT"])
def test_a_rate_limit_is_an_error_and_not_an_empty_column(tickers):
    with pytest.raises(ValueError, match="no prices for MSFT.*limiting requests"):
        load_panel(f"yahoo:{tickers}")
