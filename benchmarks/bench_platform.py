"""Start-up, saved models, scale-out, and every notebook from the command line."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask
import joblib
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import kfin
from benchmarks.harness import Target, Timing, measure, timing
from kfin.pricing.paid import call_pricer
from kfin.pricing.pricers import MonteCarloBasketCall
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
    first_call = partial(python, "-c", FIRST_CALL, NUMBA_CACHE_DIR=str(folder / "numba"))
    call = "a new process: import, KernelRegressor fit and predict"
    yield timing(call, "300 × 4, first after an install (numba compiles)", first_call)
    yield timing(call, "300 × 4, any later one", first_call)


def saved_models(folder: Path) -> Iterator[Timing]:
    ours, theirs = folder / "model.kfin", folder / "model.joblib"
    for days, assets in [(252, 3), (2500, 1000)]:
        returns = np.random.default_rng(0).normal(0, 0.01, (days, assets))
        prices = pd.DataFrame(np.exp(returns.cumsum(axis=0)), pd.bdate_range("2010", periods=days))
        model = kfin.PathModel([kfin.LogReturns()], rng=0).fit(prices)
        kfin.save(model, ours)
        size = f"PathModel, {days:,} × {assets:,} ({ours.stat().st_size / 1e6:.2f} MB)"
        dump = {"joblib.dump (pickle; no checksum or flush)": partial(joblib.dump, model, theirs)}
        yield timing("save", size, partial(kfin.save, model, ours), dump)
        load = {"joblib.load (pickle; no checksum)": partial(joblib.load, theirs)}
        yield timing("load", size, partial(kfin.load, ours), load)


def scale_out() -> Iterator[Timing]:
    pricer = MonteCarloBasketCall(np.full(3, 1 / 3), 100.0, n_paths=500_000)
    spots = np.random.default_rng(0).lognormal(np.log(100), 0.05, (512, 3))
    price = partial(call_pricer, pricer, np.column_stack([spots, np.full(len(spots), 10.0)]))
    alone = measure(price)[0]
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # By default Dask's workers give freed arrays back to the system, and pay to get them again.
    with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}):
        cluster = LocalCluster(
            threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=no_dashboard
        )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        client.run(call_pricer, pricer, price.args[1][:1])  # the workers import kfin
        call = f"a Monte Carlo pricer on a local Dask cluster of {len(cluster.workers)} workers"
        seconds, peak_mb = measure(partial(price, n_jobs=-1))
    yield Timing(call, "512 scenarios, 500,000 paths", seconds, peak_mb, "one process", alone)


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
    yield from scale_out()  # last, because Dask leaves its thread limits in the environment
