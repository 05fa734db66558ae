"""Start-up, saved models, and every notebook from the command line."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import kfin
from benchmarks.harness import Target, Timing, family, timing
from kfin.runner.notebooks import find_notebooks, short_name

IMPORT = "import time; t = time.perf_counter(); import kfin; print(time.perf_counter() - t)"
FIRST_CALL = """
import kfin, numpy as np
X = np.random.default_rng(0).normal(size=(300, 4))
kfin.KernelRegressor().fit(X, np.sin(X).sum(axis=1)).predict(X)
"""


def python(*words: str, **environment: str) -> str:
    command, variables = [sys.executable, *words], os.environ | environment
    return subprocess.run(
        command, env=variables, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def start_up(folder: Path) -> Iterator[Target | Timing]:
    seconds = statistics.median(float(python("-c", IMPORT)) for _ in range(5))
    yield Target("import kfin, in seconds", seconds, "<=", 0.2, "median of 5 new processes")
    first_call = [
        partial(python, "-c", FIRST_CALL, NUMBA_CACHE_DIR=str(folder / f"numba{install}"))
        for install in range(3)
    ]
    call = "a new process: import, KernelRegressor fit and predict"
    rows = [timing(call, "300 × 4, first after an install", work) for work in first_call]
    first = sorted(rows, key=lambda row: row.seconds)[1]
    note = "a new process, with its imports and numba's compilation; median of 3"
    yield Target("First fit after an install, in seconds", first.seconds, "<=", 3, note)
    yield first
    yield timing(call, "300 × 4, any later one", first_call[0])


def saved_models(folder: Path) -> Iterator[Target | Timing]:
    """NumPy's zip of the same arrays is the library's own speed. A pickle has no checksum."""
    ours, arrays, pickle = folder / "model.kfin", folder / "model.npz", folder / "model.joblib"

    def savez(*contents: np.ndarray) -> None:
        with arrays.open("wb") as file:
            np.savez(file, *contents)
            file.flush()
            os.fsync(file.fileno())

    saves, loads, pickles = [], [], []
    for days, assets in [(252, 3), (1000, 20), (2500, 1000)]:
        returns = np.random.default_rng(0).normal(0, 0.01, (days, assets))
        prices = pd.DataFrame(np.exp(returns.cumsum(axis=0)), pd.bdate_range("2010", periods=days))
        model = kfin.PathModel([kfin.LogReturns()], rng=0).fit(prices)
        save, load = partial(kfin.save, model, ours), partial(kfin.load, ours)
        save()
        size = f"PathModel, {days:,} × {assets:,} ({ours.stat().st_size / 1e6:.2f} MB)"
        contents = [array for name, array in np.load(ours).items() if name != "model.json"]
        saves.append(timing("save", size, save, {"np.savez, flushed": partial(savez, *contents)}))
        loads.append(timing("load", size, load, {"np.load": lambda: dict(np.load(arrays))}))
        dump = {"joblib.dump (pickle; no checksum or flush)": partial(joblib.dump, model, pickle)}
        pickles.append(timing("save", size, save, dump))
        unpickle = {"joblib.load (pickle; no checksum)": partial(joblib.load, pickle)}
        pickles.append(timing("load", size, load, unpickle))
    yield from family("save, against NumPy writing its arrays alone", saves, 1)
    yield from family("load, against NumPy reading its arrays alone", loads, 1)
    yield from pickles


def notebooks(folder: Path) -> Iterator[Target | Timing]:
    command = "import sys, kfin.cli; sys.exit(kfin.cli.main())"
    total = 0.0
    for name in map(short_name, find_notebooks("all")):
        work = partial(python, "-c", command, "run", name, "--out", str(folder / "runs"))
        row = timing(f"kfin run {name}", "default profile", work)
        total += row.seconds
        yield row
    yield Target("All notebooks under the default profile, in seconds", total, "<=", 300)


def run() -> Iterator[Target | Timing]:
    with tempfile.TemporaryDirectory() as name:
        yield from start_up(Path(name))
        yield from saved_models(Path(name))
        yield from notebooks(Path(name))
