"""The saved file. In its JSON, a value that JSON lacks is a list that starts with its kind, as in
``["tuple", 1, 2]``."""

import importlib
import json
import math
import os
import zipfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np

from kfin.checks import check_limit
from kfin.storage import state
from kfin.storage.atomic import atomic_write
from kfin.storage.values import put_together, take_apart

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 16_000_000_000  # bytes in a saved model, once unpacked

_CONTENTS = "model.json"
_PIECE = 1 << 18  # bytes read at a time, so that the checksum finds them in the cache
_MODEL_PACKAGES = ("rkhs", "pricing", "series", "portfolio", "correlation")
_NPY_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file. An existing file is replaced whole or not at all.

    Parameters
    ----------
    model
        Any of kfin's models, or a list or dict of them. Pricers are left out.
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


def load(path: str | os.PathLike[str], **omitted: object) -> Any:
    """Read a model that `save` wrote, in this or any earlier format. No code in the file is run.

    Parameters
    ----------
    path
        The saved file.
    **omitted
        What `save` left out: `pricer` and its `version`, or `trades`, and `cache`. A pricer is
        checked on a few stored points. Without it, a surrogate refuses scenarios outside its
        validated region.

    Returns
    -------
    What was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or comes from a newer kfin.

    Examples
    --------
    >>> import tempfile
    >>> from kfin import load, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save({"limit": 1e6}, f"{folder}/desk.kfin")
    ...     load(f"{folder}/desk.kfin")
    {'limit': 1000000.0}
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            reader = _Reader(zipfile.ZipFile(file), omitted)
            model = reader.decode(reader.contents["model"])
        except _Unsupported as error:
            raise ValueError(f"{path} {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # each of zipfile's codecs has an exception of its own
            raise ValueError(
                f"{path} is damaged or is not a saved kfin model ({error}); "
                "copy it again, or save the model anew."
            ) from error
    left_out = {name for part in reader.models for name in state.OMITTED[type(part)]}
    if unknown := sorted(set(omitted) - left_out):
        raise ValueError(
            f"The model in {path} takes no {', '.join(unknown)}; "
            f"what was left out of it: {', '.join(sorted(left_out)) or 'nothing'}."
        )
    for part in reader.models:
        if hasattr(part, "_after_loading"):
            part._after_loading()
    return model


class _Unsupported(Exception):
    """The file is whole, but this process cannot build what it holds."""


class _Writer:
    """Turns a model into JSON, and gathers its arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.seen: dict[int, tuple[int, object]] = {}

    def encode(self, value: object, where: str) -> object:
        kind = type(value)
        if type(value) is float and not math.isfinite(value):
            return ["float", repr(value)]
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in (np.ndarray, np.random.Generator) or kind in state.OMITTED:
            # Two parts that share a random generator must still share it after loading.
            if id(value) in self.seen:
                return ["same", self.seen[id(value)][0]]
            number = len(self.seen)
            self.seen[id(value)] = number, value
            return ["once", number, self._encode_parts(value, where)]
        return self._encode_parts(value, where)

    def _encode_parts(self, value: object, where: str) -> list[object]:
        kind = type(value)
        if type(value) is np.ndarray and not value.dtype.hasobject:
            name = f"arrays/{len(self.arrays)}.npy"
            self.arrays[name] = value
            return ["array", name]
        if kind in state.OMITTED:
            parts = state.state_of(value)
            encoded = {name: self.encode(part, f"{where}.{name}") for name, part in parts.items()}
            unfitted = len(parts) < len(state.declared(kind))
            tag = "unfitted" if unfitted else "object"
            return [tag, state.stored_name(kind), kind.__module__, encoded]
        tag, *items = take_apart(value, where)
        return [tag, *(self.encode(item, where) for item in items)]


class _Reader:
    """Builds a model from its JSON and the archive's arrays."""

    def __init__(self, archive: zipfile.ZipFile, omitted: dict[str, object]) -> None:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_limit(unpacked, "its size in bytes", MAX_UNPACKED_BYTES, "nothing was read")
        self.archive = archive
        self.omitted = omitted
        self.contents = json.loads(archive.read(_CONTENTS))
        if self.contents["format"] != "kfin":
            raise KeyError("format")
        if self.contents["version"] > FORMAT_VERSION:
            raise _Unsupported(
                f"is in format {self.contents['version']}, from a newer kfin; this one reads up "
                f"to format {FORMAT_VERSION}. Upgrade kfin."
            )
        self.models: list[object] = []
        self.seen: dict[int, object] = {}

    def decode(self, node: Any, number: int = -1) -> object:
        match node:
            case None | int() | float() | str():
                return node
            case ["once", number, parts]:
                self.seen[number] = self.decode(parts, number)
                return self.seen[number]
            case ["same", number]:
                return self.seen[number]
            case ["array", name]:
                with self.archive.open(name) as member:
                    return _read_array(member)
            case ["object" | "unfitted" as tag, name, module, parts]:
                model = self._build(name, module, parts, number, fitted=tag == "object")
                if type(model) in state.OMITTED:
                    left_out = state.OMITTED[type(model)]
                    vars(model).update({key: self.omitted.get(key) for key in left_out})
                    self.models.append(model)
                return model
        return put_together(node[0], [self.decode(part) for part in node[1:]])

    def _build(
        self, name: str, module: str, parts: dict[str, object], number: int, fitted: bool
    ) -> object:
        version = self.contents["version"]
        if "." not in name and (upgrade := _find_upgrade(name, module, version)):
            return upgrade({key: self.decode(part) for key, part in parts.items()})
        kind = _find_class(name, module)
        parts = state.renamed(kind, parts)
        model: object = object.__new__(kind)
        self.seen[number] = model  # a user's objects may refer to one another
        vars(model).update({key: self.decode(part) for key, part in parts.items()})
        bases = [base for base in kind.__mro__ if state.is_ours(base) and base in state.OMITTED]
        if bases and (upgrade := _find_upgrade(bases[0].__name__, bases[0].__module__, version)):
            # A user's subclass holds its base's old state.
            vars(model).update(vars(upgrade(dict(vars(model)))))
        if state.declared(kind) and (unknown := set(parts) - set(state.state_names(kind, fitted))):
            raise ValueError(f"a {name} has no {min(unknown)}")
        state.check_state(model, fitted)
        return model


def _read_array(member: IO[bytes]) -> np.ndarray:
    """Sized by the bytes that are there, never by what the header declares."""
    shape, is_fortran, dtype = _NPY_HEADERS[np.lib.format.read_magic(member)](member)
    content = bytearray()
    while piece := member.read(_PIECE):
        content += piece
    return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C")


def _find_upgrade(
    name: str, module: str, version: int
) -> Callable[[dict[str, object]], object] | None:
    """What turns a class's state in an earlier format into today's object, if it has changed.

    A package's ``format<N>.py`` lists the classes that changed after format N. The earliest
    listing that applies is used, and it calls any later one itself.
    """
    for package in set(module.split(".")[1:2]) & set(_MODEL_PACKAGES):
        for later in range(version, FORMAT_VERSION):
            migration = f"kfin.{package}.format{later}"
            upgrades = importlib.import_module(migration).UPGRADES if find_spec(migration) else {}
            if name in upgrades:
                return upgrades[name]
    if version == 1:  # it held every attribute, and `restore` drops those that are not state
        return lambda old: state.restore(_find_class(name, module), **old)
    return None


def _find_class(name: str, last_seen_in: str) -> type:
    """A storable class. Only kfin's own modules are imported in search of it."""
    if name in state.CLASSES:
        return state.CLASSES[name]
    if "." in name:
        raise _Unsupported(f"holds your own class {name}; import or define it before loading.")
    root = Path(__file__).parents[1]
    sources = {
        ".".join(source.relative_to(root.parent).with_suffix("").parts): source
        for package in _MODEL_PACKAGES
        for source in sorted((root / package).rglob("*.py"))
    }
    # Reading a source is far quicker than importing it, which may load torch.
    for module in sorted(sources, key=lambda module: module != last_seen_in):
        if f"class {name}".encode() in sources[module].read_bytes():
            importlib.import_module(module.removesuffix(".__init__"))
        if name in state.CLASSES:
            return state.CLASSES[name]
    raise _Unsupported(f"holds a {name!r}, which this kfin does not have. Upgrade kfin.")
