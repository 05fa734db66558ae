"""Save and load fitted models: a zip of JSON and ``.npy`` arrays, with no pickle.

In the JSON, a value that JSON lacks is a list that starts with its kind, as in
``["tuple", 1, 2]``. Classes go by their bare name, so they can move between modules.
"""

import datetime as dt
import importlib
import io
import json
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pandas as pd

Model = TypeVar("Model", bound=type)

FORMAT_VERSION = 1

_CONTENTS = "model.json"
_MODEL_PACKAGES = ("rkhs", "pricing", "series", "portfolio", "correlation", "data")
_CLASSES: dict[str, type] = {}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}
# What a file that is not as `save` wrote it can raise, in zipfile, NumPy, pandas or the reader.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_MISREAD = (ValueError, LookupError, TypeError, AttributeError)


def storable(*, omit: tuple[str, ...] = ()) -> Callable[[Model], Model]:
    """Let `save` write a class's instances. Attributes in `omit` come back as None.

    It works on a class of your own, such as a map. `load` never imports your code, so define
    or import that class first.
    """

    def mark(model: Model) -> Model:
        model._omitted_on_save = omit  # type: ignore[attr-defined]
        _CLASSES[_stored_name(model)] = model
        return model

    return mark


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file. An existing file is replaced whole or not at all.

    Parameters
    ----------
    model
        Any of kfin's models, or a list or dict of them. A surrogate's pricer is left out.
    path
        The file to write, by custom ending in ``.kfin``.

    Examples
    --------
    >>> import tempfile, kfin
    >>> model = kfin.KernelRegressor().fit([[x] for x in range(9)], [2 * x for x in range(9)])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kfin.save(model, f"{folder}/line.kfin")
    ...     kfin.load(f"{folder}/line.kfin").predict([[2.5]]).round(3)
    array([5.])
    """
    writer = _Writer()
    contents = {"format": "kfin", "version": FORMAT_VERSION, "model": writer.encode(model, "model")}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        # ZipInfo's date is a fixed one, so that equal models give equal bytes.
        archive.writestr(zipfile.ZipInfo(_CONTENTS), json.dumps(contents), zipfile.ZIP_DEFLATED)
        for name, array in writer.arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str], **omitted: Any) -> Any:
    """Read a model that `save` wrote. No code in the file is ever run.

    Parameters
    ----------
    path
        The saved file.
    **omitted
        What `save` left out, as in ``load(path, pricer=my_pricer)``. Without its pricer, a
        surrogate refuses scenarios outside its validated region.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or comes from a newer kfin.
    """
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            contents = json.loads(archive.read(_CONTENTS))
            if contents["format"] != "kfin":
                raise KeyError("format")
            if contents["version"] > FORMAT_VERSION:
                raise _Unsupported(
                    f"is in format {contents['version']}, from a newer kfin; this one reads up "
                    f"to format {FORMAT_VERSION}. Upgrade kfin."
                )
            reader = _Reader(archive, omitted)
            model = reader.decode(contents["model"])
        except _Unsupported as error:
            raise ValueError(f"{path} {error}") from None
        except (*_DAMAGE, *_MISREAD) as error:
            raise ValueError(
                f"{path} is damaged or is not a saved kfin model ({error}); "
                "copy it again, or save the model anew."
            ) from error
    if unknown := sorted(set(omitted) - reader.left_out):
        raise ValueError(
            f"The model in {path} takes no {', '.join(unknown)}; "
            f"what was left out of it: {', '.join(sorted(reader.left_out)) or 'nothing'}."
        )
    return model


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only once it is complete."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.is_file():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


class _Unsupported(Exception):
    """The file is whole, but this process cannot build what it holds."""


def _stored_name(model: type) -> str:
    ours = model.__module__.startswith("kfin.")
    return model.__name__ if ours else f"{model.__module__}.{model.__qualname__}"


def _find_class(name: str, last_seen_in: str) -> type:
    """A storable class. Only kfin's own modules are imported in search of it."""
    if name in _CLASSES:
        return _CLASSES[name]
    if "." in name:
        raise _Unsupported(f"holds your own class {name}; import or define it before loading.")
    root = Path(__file__).parent
    modules = [
        ".".join(source.relative_to(root.parent).with_suffix("").parts)
        for package in _MODEL_PACKAGES
        for source in sorted((root / package).rglob("[!_]*.py"))
    ]
    for module in sorted(modules, key=lambda module: module != last_seen_in):
        importlib.import_module(module)
        if name in _CLASSES:
            return _CLASSES[name]
    raise _Unsupported(f"holds a {name!r}, which this kfin does not have. Upgrade kfin.")


class _Writer:
    """Turns a model into JSON, and gathers its arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.seen: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any, where: str) -> Any:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return ["float", repr(value)]
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in (np.ndarray, np.random.Generator) or "_omitted_on_save" in vars(kind):
            # Two parts that share a random generator must still share it after loading.
            if id(value) in self.seen:
                return ["same", self.seen[id(value)][0]]
            number = len(self.seen)
            self.seen[id(value)] = number, value
            return ["once", number, self._encode_parts(value, where)]
        return self._encode_parts(value, where)

    def _encode_parts(self, value: Any, where: str) -> list[Any]:
        kind = type(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            name = f"arrays/{len(self.arrays)}.npy"
            self.arrays[name] = value
            return ["array", name]
        if "_omitted_on_save" in vars(kind):
            omit = kind._omitted_on_save
            state = {
                name: self.encode(part, f"{where}.{name}")
                for name, part in vars(value).items()
                if name not in omit and not isinstance(getattr(kind, name, None), cached_property)
            }
            return ["object", _stored_name(kind), kind.__module__, state]
        tag, *parts = _take_apart(value, where)
        return [tag, *(self.encode(part, where) for part in parts)]


def _take_apart(value: Any, where: str) -> tuple[Any, ...]:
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
        f"Cannot save {where}, which holds a {_stored_name(type(value))}: a saved file has data, "
        "never code. If the class is your own and its attributes are arrays, numbers and text, "
        "decorate it with @kfin.storage.storable()."
    )


def _values(column: pd.Index | pd.Series) -> Any:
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


def _in_zone(utc: Any, zone: str | None) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(zone)


def _generator(state: dict[str, Any], seeds: np.random.SeedSequence | None) -> np.random.Generator:
    bits = _BIT_GENERATORS[state["bit_generator"]](seeds)
    bits.state = state
    return np.random.Generator(bits)


def _mixed_frame(columns: list[Any], index: pd.Index, labels: pd.Index) -> pd.DataFrame:
    series = {i: pd.Series(column, dtype=column.dtype) for i, column in enumerate(columns)}
    return pd.DataFrame(series).set_axis(index).set_axis(labels, axis=1)


_BUILDERS: dict[str, Callable[..., Any]] = {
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
    "frame": lambda values, index, labels: pd.DataFrame(values, index, labels, values.dtype),
    "mixed_frame": _mixed_frame,
}


class _Reader:
    """Builds a model from its JSON and the archive's arrays."""

    def __init__(self, archive: zipfile.ZipFile, omitted: dict[str, Any]) -> None:
        self.archive, self.omitted = archive, omitted
        self.left_out: set[str] = set()
        self.seen: dict[int, Any] = {}

    def decode(self, node: Any, number: int = -1) -> Any:
        match node:
            case None | int() | float() | str():
                return node
            case ["once", number, parts]:
                return self.seen.setdefault(number, self.decode(parts, number))
            case ["same", number]:
                return self.seen[number]
            case ["array", name]:
                # Reading the member whole checks its CRC before NumPy trusts its header.
                stream = io.BytesIO(self.archive.read(name))
                return np.lib.format.read_array(stream, allow_pickle=False)
            case ["object", name, module, state]:
                kind: Any = _find_class(name, module)
                model = self.seen[number] = object.__new__(kind)
                self.left_out.update(kind._omitted_on_save)
                vars(model).update({key: self.decode(part) for key, part in state.items()})
                vars(model).update({key: self.omitted.get(key) for key in kind._omitted_on_save})
                return model
        tag, parts = node[0], [self.decode(part) for part in node[1:]]
        return _COLLECTIONS[tag](parts) if tag in _COLLECTIONS else _BUILDERS[tag](*parts)
