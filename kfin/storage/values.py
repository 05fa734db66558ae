"""The Python, NumPy and pandas values that a model may hold, taken apart and put together."""

import datetime as dt
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}


def put_together(kind: str, parts: list[object]) -> object:
    """The inverse of `take_apart`."""
    return _COLLECTIONS[kind](parts) if kind in _COLLECTIONS else _BUILDERS[kind](*parts)


def take_apart(value: Any, where: str) -> tuple[Any, ...]:
    """A value's kind, then the arguments from which `_BUILDERS` makes it again."""
    match value:
        case _ if type(value) in _COLLECTIONS.values():
            return type(value).__name__, *value
        case _ if type(value) is dict:
            return "dict", list(value), list(value.values())
        case _ if value is pd.NA or value is pd.NaT:
            return "missing", value is pd.NaT
        case np.generic():
            return "scalar", np.asarray(value)
        case _ if type(value) is np.ndarray:
            return "objects", value.ravel().tolist(), value.shape
        case np.random.Generator():
            return "generator", value.bit_generator.state, value.bit_generator.seed_seq
        case np.random.SeedSequence():
            return "seeds", value.state
        case dt.datetime():
            stamp = pd.Timestamp(value)
            return "timestamp", stamp.to_datetime64(), _zone_name(stamp.tz)
        case dt.date():
            return "date", value.isoformat()
        case dt.timedelta():
            return "timedelta", pd.Timedelta(value).to_timedelta64()
        case pd.Period():
            return "period", value.ordinal, value.freqstr
        case pd.Categorical():
            return "categorical", value.codes, value.categories, value.ordered
        case pd.api.extensions.ExtensionArray():
            return "column", list(value), str(value.dtype)
        case pd.RangeIndex():
            return "range_index", value.start, value.stop, value.step, value.name
        case pd.DatetimeIndex():
            # A calendar with holidays has no name that would rebuild it.
            step = None if isinstance(value.freq, pd.offsets.CustomBusinessDay) else value.freqstr
            utc = value if value.tz is None else value.tz_convert(None)
            return "dates", utc.to_numpy(), _zone_name(value.tz), step, value.name
        case pd.MultiIndex():
            return "multi_index", *(value.get_level_values(i) for i in range(value.nlevels))
        case pd.Index():
            return "index", _values(value), value.name
        case pd.Series():
            return "series", _values(value), value.index, value.name
        case pd.DataFrame():
            kinds = set(value.dtypes)
            if len(kinds) <= 1 and all(isinstance(kind, np.dtype) for kind in kinds):
                return "frame", value.to_numpy(), value.index, value.columns
            columns = [_values(column) for _, column in value.items()]
            return "mixed_frame", columns, value.index, value.columns
    raise ValueError(
        f"Cannot save {where}, which holds a {type(value).__qualname__}: a saved file has data, "
        "never code. If the class is your own and its attributes are arrays, numbers and text, "
        "decorate it with @kfin.storage.storable()."
    )


def _values(column: pd.Index | pd.Series) -> object:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _zone_name(zone: dt.tzinfo | None) -> str | None:
    if zone is None:
        return None
    try:
        pd.Timestamp(0, tz=str(zone))  # fail now, rather than on loading
    except (ValueError, LookupError):
        raise ValueError(
            f"Cannot save dates in the time zone {zone}; give them a named one with tz_convert."
        ) from None
    return str(zone)


def _in_zone(utc: pd.Timestamp | pd.DatetimeIndex, zone: str | None) -> object:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(zone)


def _generator(state: dict[str, Any], seeds: np.random.SeedSequence | None) -> np.random.Generator:
    bits = _BIT_GENERATORS[state["bit_generator"]](seeds)
    bits.state = state
    return np.random.Generator(bits)


def _mixed_frame(columns: list[np.ndarray], index: pd.Index, labels: pd.Index) -> pd.DataFrame:
    series = {i: pd.Series(column, dtype=column.dtype) for i, column in enumerate(columns)}
    return pd.DataFrame(series).set_axis(index).set_axis(labels, axis=1)


_BUILDERS: dict[str, Callable[..., object]] = {
    "float": float,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "missing": lambda is_time: pd.NaT if is_time else pd.NA,
    "scalar": lambda array: array[()],
    "objects": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
    "generator": _generator,
    "seeds": lambda state: np.random.SeedSequence(**state),
    "timestamp": lambda utc, zone: _in_zone(pd.Timestamp(utc), zone),
    "date": dt.date.fromisoformat,
    "timedelta": pd.Timedelta,
    "period": lambda ordinal, step: pd.Period(ordinal=ordinal, freq=step),
    "categorical": pd.Categorical.from_codes,
    "column": lambda items, dtype: pd.array(items, dtype=dtype),
    "range_index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "dates": lambda utc, zone, step, name: pd.DatetimeIndex(
        _in_zone(pd.DatetimeIndex(utc), zone), freq=step, name=name
    ),
    "multi_index": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "index": lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    "series": lambda values, index, name: pd.Series(values, index, values.dtype, name),
    "frame": lambda values, *axes: pd.DataFrame(values, *axes, values.dtype, copy=False),
    "mixed_frame": _mixed_frame,
}
