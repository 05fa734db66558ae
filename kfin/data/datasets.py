"""The named datasets: one that comes with the install, and the papers' three."""

import os
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd

from kfin.checks import check_choice

DATASETS = {
    "us20": ("close",),
    "tech3": ("close",),
    "us399": ("close",),
    "crypto106": ("close", "volume"),
}


def load_dataset(name: str, field: str = "close") -> pd.DataFrame:
    """A named dataset, as ascending dates by assets."""
    check_choice(name, "name", DATASETS)
    check_choice(field, f"field of {name}", DATASETS[name])
    if name == "us20":
        path = Path(
            str(distribution("skfolio").locate_file("skfolio/datasets/data/sp500_dataset.csv.gz"))
        )
    else:
        path = Path(os.environ["KFIN_DATA"]) / f"{name}.{field}.csv.gz"
    return pd.read_csv(path, index_col=0, parse_dates=True).rename_axis("date")
