"""Save and load fitted models."""

from collections.abc import Callable
from typing import TypeVar

Model = TypeVar("Model", bound=type)


def storable(*, omit: tuple[str, ...] = ()) -> Callable[[Model], Model]:
    """Let `save` write a class's instances. Attributes in `omit` come back as None."""

    def mark(model: Model) -> Model:
        model._omitted_on_save = omit  # type: ignore[attr-defined]
        return model

    return mark
