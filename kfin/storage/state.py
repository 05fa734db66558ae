"""What a model's saved state is, and the check that a file holds it.

kfin's classes save their annotations and, if they have `fit`, their constructor's arguments. Names
that end in ``_`` are set by `fit`. In ``Annotated[Array, "N D"]``, each letter is one size.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from numbers import Integral, Real
from types import SimpleNamespace, UnionType
from typing import Annotated, ClassVar, Literal, TypeVar, Union, get_args, get_origin

import numpy as np
import pandas as pd

from kfin.results import is_fitted

Stored = TypeVar("Stored")

CLASSES: dict[str, type] = {}
OMITTED: dict[type, tuple[str, ...]] = {}

# Settings are kept as the user gave them, so a declared type stands for its usual look-alikes.
_ROWS = (list, tuple, range, np.ndarray, pd.Index, pd.Series)
_ALIKE: dict[object, tuple[type, ...]] = {
    bool: (Integral, np.bool_),
    int: (Integral,),
    float: (Real,),
    list: _ROWS,
    tuple: _ROWS,
    Sequence: (Sequence, *_ROWS),
}


def storable(*, omit: tuple[str, ...] = ()) -> Callable[[type[Stored]], type[Stored]]:
    """Let `save` write a class's instances. Attributes in `omit` are passed to `load`, or None.

    A class of your own, such as a map, is saved with all its attributes. `load` never imports
    your code, so define or import that class first.

    Parameters
    ----------
    omit : tuple of str

    Returns
    -------
    A decorator for the class.
    """

    def mark(kind: type[Stored]) -> type[Stored]:
        CLASSES[stored_name(kind)] = kind
        OMITTED[kind] = omit
        return kind

    return mark


def stored_name(kind: type) -> str:
    """kfin's classes go by their bare name, so that they can move between modules."""
    return kind.__name__ if is_ours(kind) else f"{kind.__module__}.{kind.__qualname__}"


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("kfin.")


def _declared(kind: type) -> dict[str, object]:
    """The names and types of a class's saved state; empty for a user's class."""
    if not is_ours(kind):
        return {}
    arguments = inspect.signature(kind).parameters if hasattr(kind, "fit") else {}
    hints = {name: argument.annotation for name, argument in arguments.items()}
    for base in filter(is_ours, reversed(kind.__mro__)):
        hints |= inspect.get_annotations(base)
    return {
        name: hint
        for name, hint in hints.items()
        if name not in OMITTED.get(kind, ()) and get_origin(hint) is not ClassVar
    }


declared: Callable[[type], dict[str, object]] = cache(_declared)


def state_names(kind: type, fitted: bool) -> list[str]:
    """What a file must hold of a model. One that is not fitted has its settings alone."""
    return [name for name in declared(kind) if fitted or not name.endswith("_")]


def state_of(model: object) -> dict[str, object]:
    """What `save` writes of a model."""
    kind = type(model)
    if declared(kind):
        return {name: getattr(model, name) for name in state_names(kind, is_fitted(model))}
    return {
        name: value
        for name, value in vars(model).items()
        if name not in OMITTED[kind] and not _is_cached(kind, name)
    }


def renamed(kind: type, state: dict[str, object]) -> dict[str, object]:
    """A saved state under today's names. A class lists its former ones in `_renamed`."""
    names = getattr(kind, "_renamed", {})
    return {names.get(name, name): value for name, value in state.items()}


def restore(kind: type[Stored], /, **state: object) -> Stored:
    """A model from its state, checked. Other names are dropped."""
    state = renamed(kind, state)
    model = object.__new__(kind)
    fitted = is_fitted(SimpleNamespace(**state))
    names = state_names(kind, fitted) if declared(kind) else state
    vars(model).update({name: state[name] for name in names if name in state})
    check_state(model, fitted)
    vars(model).update({name: state.get(name) for name in OMITTED[kind]})
    return model


@contextmanager
def refitting(model: object) -> Iterator[None]:
    """Drop what a model has derived and cached, and put it all back if the new fit then fails."""
    before = dict(vars(model))
    for name in filter(partial(_is_cached, type(model)), before):
        del vars(model)[name]
    try:
        yield
    except BaseException:
        model.__dict__ = before
        raise


def check_state(model: object, fitted: bool) -> None:
    """Refuse a model that lacks part of its declared state, or has it in another type or shape."""
    kind = type(model)
    sizes: dict[str, int] = {}
    for name in state_names(kind, fitted):
        if name not in vars(model):
            raise ValueError(f"its {kind.__name__} has no {name}")
        value = vars(model)[name]
        if not _matches(value, declared(kind)[name], sizes):
            found = f"{type(value).__name__} {getattr(value, 'shape', '')}".strip()
            raise ValueError(f"{kind.__name__}.{name} does not fit the model: it is a {found}")


def _is_cached(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), cached_property)


def _matches(value: object, hint: object, sizes: dict[str, int]) -> bool:
    origin = get_origin(hint) or hint
    arguments = get_args(hint)
    if origin in (Union, UnionType):
        return any(_matches(value, option, sizes) for option in arguments)
    if origin is Literal:
        return any(np.array_equal(value, option) for option in arguments)  # type: ignore[arg-type]
    if origin is Annotated:
        shape = getattr(value, "shape", ())
        axes = arguments[1].split()
        return (
            _matches(value, arguments[0], sizes)
            and len(shape) == len(axes)
            and all(
                size == (int(axis) if axis.isdigit() else sizes.setdefault(axis, size))
                for axis, size in zip(axes, shape, strict=True)
            )
        )
    try:
        if not isinstance(value, _ALIKE.get(origin, origin)):  # type: ignore[arg-type]
            return False
    except TypeError:  # a protocol, a type variable or Any, which says nothing that can be tested
        return True
    if isinstance(value, np.ndarray) and origin is np.ndarray and arguments:
        return get_args(arguments[-1]) != (np.float64,) or value.dtype.kind in "fiu"
    if isinstance(value, list | tuple) and (len(arguments) == 1 or ... in arguments):
        return all(_matches(item, arguments[0], sizes) for item in value)
    if isinstance(value, dict) and len(arguments) == 2:
        return all(_matches(item, arguments[1], sizes) for item in value.values())
    return True
