"""Adjusted daily prices from Yahoo Finance, through the optional yfinance package."""

import pandas as pd


def download_yahoo(
    tickers: list[str], start: pd.Timestamp | None, end: pd.Timestamp | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Closes and volumes from `start` to `end` inclusive, as local trading dates by tickers."""
    tickers = list(dict.fromkeys(ticker.upper() for ticker in tickers))  # as yfinance labels them
    if not tickers:
        raise ValueError("data names no ticker; write it as 'yahoo:AAPL,MSFT'.")
    try:
        import yfinance
    except ImportError:
        raise ImportError("Yahoo tickers need yfinance: pip install 'kfin[yahoo]'.") from None

    # Without a start, yfinance gives one month. Its end is exclusive.
    period = {"period": "max"} if start is None else {"start": f"{start:%Y-%m-%d}"}
    if end is not None:
        period["end"] = f"{end + pd.Timedelta(days=1):%Y-%m-%d}"
    bars = yfinance.download(tickers, auto_adjust=True, ignore_tz=True, progress=False, **period)

    # yfinance logs a failure, a rate limit included, and returns no rows or a column of NaN.
    closes = pd.DataFrame() if bars is None or bars.empty else bars["Close"]
    if failed := [t for t in tickers if t not in closes or closes[t].isna().all()]:
        raise ValueError(
            f"Yahoo sent no prices for {', '.join(failed)}. Check the tickers, the dates and the "
            "connection; if those are right, Yahoo is limiting requests, so wait a few minutes."
        )
    dates = pd.DatetimeIndex(bars.index, name="date").as_unit("us")
    prices, volumes = (
        pd.DataFrame(bars[field][tickers].to_numpy(float), dates, tickers)
        for field in ("Close", "Volume")
    )
    return prices, volumes
