"""Users' text, and what errors say about it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kfin.arrays import Mask


def matches(text: pa.Array | np.ndarray, pattern: str) -> Mask:
    """Which cells match the whole pattern, in either letter case."""
    if isinstance(text, np.ndarray):
        return matches(pa.array(text.ravel(), pa.string()), pattern).reshape(text.shape)
    found = pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def settled_by(name: str, *values: object) -> str:
    """How to pass the argument that settles an ambiguity, in Python and on the command line."""
    choices = " or ".join(f"{name}={value!r}" for value in values)
    return f"Pass {choices} (in a notebook, read_options={ {name: values[0]}!r})."
