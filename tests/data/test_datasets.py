"""Downloads are tried against a server on loopback that holds made-up prices."""

import hashlib
import io
import socket
import threading
import zipfile
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pandas as pd
import pytest

from kfin.data import downloads, load_dataset, load_panel, sources


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def stock_file(level):
    days = pd.bdate_range("2021-05-27", "2022-06-02", name="Date")
    return pd.DataFrame({"Close": 1.0, "Adj Close": level + 0.123456}, days).to_csv().encode()


def coin_file(name, month, level, missing=()):
    days = pd.date_range(month, periods=pd.Period(month).days_in_month).drop(list(missing))
    rows = [
        f"{day.value // 10**6},1,1,1,{level + day.day},1,1,{10 * level},1,1,1,0" for day in days
    ]
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(f"{name}.csv", "\n".join(rows))
    return content.getvalue()


STOCKS = {"AAPL": stock_file(100), "AMZN": stock_file(200), "GOOGL": stock_file(300)}
FILES = {f"/{ticker}.csv": content for ticker, content in STOCKS.items()}
for coin, level in {"BTC": 1000, "ADA": 50}.items():
    for month in ("2021-07", "2021-08"):
        name = f"{coin}USDT-1d-{month}"
        FILES[path := f"/{coin}USDT/1d/{name}.zip"] = coin_file(name, month, level)
        FILES[f"{path}.CHECKSUM"] = f"{sha256(FILES[path])}  {name}.zip\n".encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests[self.path] += 1
        faults, content = self.server.faults[self.path], FILES[self.path]
        fault = faults.pop() if faults else None
        self.send_response(fault if isinstance(fault, int) else 200)
        if fault == 429:
            self.send_header("Retry-After", "30")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"truncated": content[:20], "altered": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults, server.waits = Counter(), defaultdict(list), []
        monkeypatch.setenv("KFIN_DATA", str(tmp_path))
        for address in ("STOCKS_URL", "COINS_URL"):
            monkeypatch.setattr(sources, address, f"http://127.0.0.1:{server.server_port}")
        checksums = {ticker: sha256(content) for ticker, content in STOCKS.items()}
        monkeypatch.setattr(sources, "stock_checksums", lambda: checksums)
        monkeypatch.setattr(sources, "coins", lambda: ["BTC", "ADA"])
        monkeypatch.setitem(sources.PERIODS, "crypto106", ("2021-07-19", "2021-08-03"))
        monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=server.waits.append))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_us20_is_skfolios_dataset():
    from skfolio.datasets import load_sp500_dataset

    expected = load_sp500_dataset()
    pd.testing.assert_frame_equal(
        load_dataset("us20"), expected, check_names=False, check_index_type=False
    )


def test_the_package_lists_every_source_file():
    checksums = sources.stock_checksums()
    assert len(set(checksums.values())) == 399 and set(STOCKS) < set(checksums)
    assert len(set(sources.coins())) == 106


def test_stocks_are_downloaded_once(server):
    prices = load_dataset("tech3")
    assert list(prices.index[[0, -1]].strftime("%F")) == ["2021-06-01", "2022-05-31"]
    assert prices.iloc[0].to_dict() == {"AAPL": 100.123456, "AMZN": 200.123456, "GOOGL": 300.123456}
    pd.testing.assert_frame_equal(load_dataset("tech3"), prices)
    assert load_dataset("us399").AAPL.iloc[0] == 100.1235
    assert set(server.requests.values()) == {1}


def test_coins_come_with_their_traded_value(server):
    panel = load_panel("crypto106")
    assert panel.prices.shape == (16, 2)
    assert panel.prices.loc["2021-08-03"].to_dict() == {"BTC": 1003, "ADA": 53}
    assert panel.volumes.iloc[0].tolist() == [10_000, 500]


def test_a_day_that_one_coin_lacks_is_a_gap(server, monkeypatch):
    name = "ADAUSDT-1d-2021-07"
    content = coin_file(name, "2021-07", 50, missing=["2021-07-25"])
    monkeypatch.setitem(FILES, f"/ADAUSDT/1d/{name}.zip", content)
    monkeypatch.setitem(FILES, f"/ADAUSDT/1d/{name}.zip.CHECKSUM", sha256(content).encode())
    assert load_dataset("crypto106").count().to_dict() == {"BTC": 16, "ADA": 15}
    assert "2021-07-25: no price for ADA" in " ".join(load_panel("crypto106").notes.note)


@pytest.mark.parametrize("fault, wait", [("truncated", 1), ("altered", 1), (503, 1), (429, 30)])
def test_a_passing_fault_is_retried(server, fault, wait):
    server.faults["/AMZN.csv"] = [fault]
    assert (load_dataset("tech3").AMZN == 200.123456).all()
    assert server.waits == [wait]


@pytest.mark.parametrize(
    "fault, attempts, cause",
    [
        ("truncated", 4, "IncompleteRead"),
        ("altered", 4, "SHA256"),
        (429, 4, "429"),
        (404, 1, "404"),
    ],
)
def test_a_lasting_fault_leaves_no_panel_and_resumes(server, tmp_path, fault, attempts, cause):
    server.faults["/GOOGL.csv"] = [fault] * attempts
    with pytest.raises(OSError, match=f"GOOGL.csv failed.*{cause}"):
        load_dataset("tech3")
    assert {path.name for path in tmp_path.rglob("*")} == {"raw", "AAPL.csv", "AMZN.csv"}
    assert load_dataset("tech3").shape == (261, 3)
    assert server.requests == {"/AAPL.csv": 1, "/AMZN.csv": 1, "/GOOGL.csv": attempts + 1}


def test_a_damaged_checksum_file_is_not_kept(server):
    server.faults["/ADAUSDT/1d/ADAUSDT-1d-2021-08.zip.CHECKSUM"] = ["altered"]
    with pytest.raises(OSError, match="ADAUSDT-1d-2021-08.zip failed"):
        load_dataset("crypto106")
    assert load_dataset("crypto106").shape == (16, 2)


def test_offline_the_error_says_which_file_goes_where(server, monkeypatch, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setattr(sources, "STOCKS_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(OSError) as caught:
            load_dataset("tech3")
    assert f"to {tmp_path / 'tech3.close.csv.gz'}" in str(caught.value)


def test_a_damaged_panel_and_bad_names(server, tmp_path):
    load_dataset("tech3")
    path = tmp_path / "tech3.close.csv.gz"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="damaged.*Delete it"):
        load_dataset("tech3")
    with pytest.raises(ValueError, match="choose one of 'us20'"):
        load_dataset("sp500")
    with pytest.raises(ValueError, match="field of us20 is 'volume'"):
        load_dataset("us20", "volume")
