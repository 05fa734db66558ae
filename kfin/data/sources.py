"""Where the papers' datasets come from, and how each panel is put together."""

from importlib.resources import files
from pathlib import Path

import pandas as pd

from kfin.data.downloads import fetch, fetch_all, fetch_with_checksum_file

STOCKS_URL = (
    "https://raw.githubusercontent.com/dieperdev/yfinance-stock-data/"
    "a342efb774eb9ba994d553f735372ec04e944063/data"
)
COINS_URL = "https://data.binance.vision/data/spot/monthly/klines"
PERIODS = {
    "tech3": ("2021-06-01", "2022-05-31"),
    "us399": ("2005-01-03", "2024-03-08"),
    "crypto106": ("2021-07-19", "2023-04-28"),
}


def stock_checksums() -> dict[str, str]:
    """The SHA-256 of each ticker's file."""
    lines = files("kfin.data").joinpath("us399.sha256").read_text("ascii").splitlines()
    return {name.removesuffix(".csv"): digest for digest, name in map(str.split, lines)}


def coins() -> list[str]:
    return files("kfin.data").joinpath("crypto106.txt").read_text("ascii").split()


def download_panels(name: str, folder: Path) -> dict[str, pd.DataFrame]:
    """Each field of a dataset, from source files kept in `folder`. A day that one lacks is NaN."""
    panels = _coin_panels(folder) if name == "crypto106" else _stock_panels(name, folder)
    start, end = PERIODS[name]
    return {field: panel.loc[start:end].rename_axis("date") for field, panel in panels.items()}


def _stock_panels(name: str, folder: Path) -> dict[str, pd.DataFrame]:
    checksums = stock_checksums()
    tickers = ["AAPL", "AMZN", "GOOGL"] if name == "tech3" else list(checksums)
    paths = fetch_all(lambda t: fetch(f"{STOCKS_URL}/{t}.csv", folder, checksums[t]), tickers, name)
    columns = [pd.read_csv(path, index_col="Date", parse_dates=True)["Adj Close"] for path in paths]
    return {"close": pd.concat(columns, axis=1, keys=tickers, sort=True)}


def _coin_panels(folder: Path) -> dict[str, pd.DataFrame]:
    months = pd.period_range(*PERIODS["crypto106"], freq="M")
    pairs = [(coin, month) for coin in coins() for month in months]
    urls = [f"{COINS_URL}/{coin}USDT/1d/{coin}USDT-1d-{month}.zip" for coin, month in pairs]
    paths = fetch_all(lambda url: fetch_with_checksum_file(url, folder), urls, "crypto106")
    layout = {"usecols": [0, 4, 7], "names": ["opened", "close", "volume"], "header": None}
    candles = pd.concat(
        pd.read_csv(path, **layout).assign(coin=coin)
        for (coin, _), path in zip(pairs, paths, strict=True)
    )
    candles["date"] = pd.to_datetime(candles["opened"], unit="ms")
    wide = candles.groupby(["date", "coin"]).last().unstack()
    return {field: wide[field][coins()] for field in ("close", "volume")}
