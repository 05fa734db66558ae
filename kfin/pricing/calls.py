"""Calling a pricer: any function from (N, D) scenarios to (N,) or (N, P) prices."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from kfin.checks import Array, as_finite
from kfin.parallel import map_jobs

Pricer: TypeAlias = Callable[[Array], Any]

_SMALLEST_BATCH, _MOST_BATCHES = 16, 64


def check_pricer(pricer: object) -> None:
    """Refuse what cannot be called."""
    if not callable(pricer):
        raise ValueError(f"pricer is {pricer!r}; pass a function from scenarios to prices.")


def _price_batch(pricer: Pricer, scenarios: Array) -> Array:
    try:
        prices = np.asarray(pricer(scenarios.copy()), dtype=np.float64)  # it may write in place
    except Exception as error:
        raise ValueError(
            f"The pricer raised {type(error).__name__}: {error} on scenarios between "
            f"{scenarios.min(axis=0)} and {scenarios.max(axis=0)}."
        ) from error
    if prices.ndim == 0 and len(scenarios) == 1:
        prices = prices.reshape(1)
    if prices.ndim not in (1, 2) or len(prices) != len(scenarios) or prices.size == 0:
        raise ValueError(
            f"The pricer returned shape {prices.shape} for {len(scenarios)} scenarios; "
            "it must return one price, or one row of prices, per scenario."
        )
    return prices


def call_pricer(
    pricer: Pricer, scenarios: Array, n_jobs: int | None = 1, *, allow_nan: bool = False
) -> Array:
    """Checked prices of (N, D) scenarios, in batches that are the same for any `n_jobs`."""
    count = min(_MOST_BATCHES, len(scenarios) // _SMALLEST_BATCH)
    if count < 2:
        prices = _price_batch(pricer, scenarios)
    else:
        batches = np.array_split(scenarios, count)
        prices = np.concatenate(
            map_jobs(lambda batch: _price_batch(pricer, batch), batches, n_jobs, "Pricing")
        )
    failed = ~np.isfinite(prices).reshape(len(prices), -1).all(axis=1)
    if failed.any() and not allow_nan:
        raise ValueError(
            f"The pricer returned NaN or inf for {failed.sum()} of {len(prices)} scenarios, "
            f"first at {scenarios[failed.argmax()]}."
        )
    return prices


def total_of(pricer: Pricer) -> Pricer:
    """The pricer of a whole book: the sum of its instruments' prices."""

    def total(scenarios: Array) -> Array:
        prices = np.asarray(pricer(scenarios))
        return prices.sum(axis=1) if prices.ndim == 2 else prices

    return total


def import_pricer(name: str) -> Pricer:
    """The function that ``"module:function"`` names. The working directory is searched too."""
    module_name, _, function_name = name.partition(":")
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in [*module_name.split("."), function_name]):
        raise ValueError(f"pricer is {name!r}; write it as 'module:function'.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # it stays, because joblib's workers import the module too
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"pricer is {name!r}, but {error.name!r} is neither installed nor in {os.getcwd()}."
        ) from error
    if not callable(pricer := getattr(module, function_name, None)):
        raise ValueError(f"pricer is {name!r}, but {module_name} has no such function.")
    return pricer


def table_prices(scenarios: Any, prices: Any) -> Array:
    """An outside engine's prices as (N,) or (N, P), checked to pair with the N scenarios."""
    both = isinstance(scenarios, pd.DataFrame) and isinstance(prices, pd.Series | pd.DataFrame)
    if both and not prices.index.equals(scenarios.index):
        raise ValueError("prices and scenarios have different row labels; align them.")
    values = as_finite(prices, "prices")
    if values.ndim not in (1, 2) or len(values) != len(scenarios):
        raise ValueError(f"prices has shape {values.shape}; pass one row per scenario.")
    return values


def split_table(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series | pd.DataFrame]:
    """An outside engine's table as (scenarios, prices).

    The prices are the columns whose name starts with "price", "pnl" or "p&l", in any case.
    """
    priced = table.columns.astype(str).str.strip().str.match("price|pnl|p&l", case=False)
    if priced.all() or not priced.any():
        raise ValueError(
            f"The table's columns are {list(table.columns)}; start the names of its results, and "
            "not those of its risk factors, with 'price' or 'pnl'."
        )
    prices = table.loc[:, priced]
    return table.loc[:, ~priced], prices.iloc[:, 0] if prices.shape[1] == 1 else prices
