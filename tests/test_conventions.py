"""What every public call shares: an example, true attributes, a summary and one `rng`."""

import dataclasses
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kfin.arrays import as_finite, as_row, match_rows
from kfin.results import as_text

api = runpy.run_path(str(Path(__file__).parents[1] / "book/api_pages.py"))
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module, names in api["public_names"]().items()
    for name in names
}
CALLS = {name: call for name, call in PUBLIC.items() if callable(call)}
CLASSES = {name: call for name, call in CALLS.items() if inspect.isclass(call)}


def test_every_public_call_has_an_example():
    assert [name for name, call in CALLS.items() if ">>>" not in (call.__doc__ or "")] == []


def test_documented_attributes_exist():
    missing = []
    for name, kind in CLASSES.items():
        section = re.search(r"Attributes\n-+\n(.*?)(\n\w+\n-+\n|\Z)", inspect.getdoc(kind), re.S)
        lines = re.findall(r"^(\w[\w, ]*?)(?: :.*)?$", section[1], re.M) if section else []
        known = {
            *dir(kind),
            *(key for base in kind.__mro__ for key in inspect.get_annotations(base)),
        }
        known |= set(re.findall(r"self\.(\w+)", inspect.getsource(kind)))
        missing += [
            f"{name}.{key}" for line in lines for key in line.split(", ") if key not in known
        ]
    assert missing == []


def test_rng_has_one_default():
    methods = {
        f"{name}.{key}": method
        for name, kind in CLASSES.items()
        for key, method in inspect.getmembers(kind, inspect.isroutine)
        if getattr(method, "__module__", None) == kind.__module__
    }
    defaults = {
        name: inspect.signature(call).parameters["rng"].default
        for name, call in (CALLS | methods).items()
        if "rng" in inspect.signature(call).parameters
    }
    assert len(defaults) > 20
    assert {name: rng for name, rng in defaults.items() if rng is not None} == {}


def test_every_model_and_result_has_a_summary_and_prints_more_than_an_address():
    kinds = {
        name: kind
        for name, kind in CLASSES.items()
        if not getattr(kind, "_is_protocol", False)
        and (hasattr(kind, "fit") or hasattr(kind, "plot") or not dataclasses.is_dataclass(kind))
        and not issubclass(kind, Exception | tuple)
    }
    assert [name for name, kind in kinds.items() if kind.__repr__ is object.__repr__] == []
    models = {name: kind for name, kind in kinds.items() if hasattr(kind, "fit")}
    assert [name for name, kind in models.items() if not hasattr(kind, "summary")] == []


def test_money_prints_as_money():
    table = pd.DataFrame({"PnL": [-1e5, -5790.0, 12_345_678.9, 0.012345]})
    assert as_text(table).split()[2::2] == ["-100,000", "-5,790", "12,345,679", "0.01235"]


def test_labelled_rows_are_paired_by_label_or_refused():
    X = pd.DataFrame({"x": [1.0, 2, 3]}, list("abc"))
    assert match_rows(pd.Series([3, 1, 2], list("cab")), X, "y").tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"y has other row labels.*missing \['c'\]"):
        match_rows(pd.Series([3, 1, 2], list("dab")), X, "y")
    with pytest.raises(ValueError, match="some repeat"):
        match_rows(pd.Series([3, 1, 2], list("baa")), X.set_axis(list("aab")), "y")


def test_a_masked_value_is_missing():
    with pytest.raises(ValueError, match=r"nan at position \(1,\)"):
        as_finite(np.ma.masked_array([1, 2], [False, True]), "prices")


@pytest.mark.parametrize("name", [name for name, kind in CLASSES.items() if hasattr(kind, "fit")])
def test_a_model_that_is_not_fitted_shows_its_settings(name):
    arguments = inspect.signature(kind := CLASSES[name]).parameters
    needed = {"pricer": np.ravel, "trades": {"<b>": np.ravel}}
    model = kind(**{key: value for key, value in needed.items() if key in arguments})
    assert list(model.summary().index) == list(arguments)
    assert kind.__name__ in model._repr_html_() and "{'<b>'" not in model._repr_html_()


def test_a_row_is_read_by_name_or_in_order_and_one_number_fills_it_only_on_request():
    for row in ({"b": 2, "a": 1}, pd.Series({"b": 2, "a": 1}), [1, 2], [[1, 2]]):
        assert as_row(row, "today", ["a", "b"], 2).tolist() == [1, 2]
    assert as_row(3, "cost", None, 2, fill=True).tolist() == [3, 3]
    for row in (3, [1, 2, 3], [[1], [2]]):
        with pytest.raises(ValueError, match="today has shape .*; pass 2 values"):
            as_row(row, "today", None, 2)
