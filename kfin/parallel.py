"""Long loops: a progress bar, and joblib so that any of its back ends can spread the work."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Any:
    """Iterate with a bar that appears only once the loop has taken two seconds."""
    from tqdm.auto import tqdm

    disable = bool(os.environ.get("TQDM_DISABLE"))  # tqdm's notebook bar does not read it
    return tqdm(items, desc=label, total=total, delay=2, leave=False, disable=disable)


def map_jobs(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None, label: str
) -> list[Result]:
    """``[function(item) for item in items]``, on `n_jobs` workers of the active joblib back end.

    Results do not depend on the number of workers as long as `items` do not: cut the work into
    fixed pieces, each with its own seed.
    """
    from joblib import Parallel, delayed

    run = Parallel(n_jobs=n_jobs, return_as="generator")
    return list(progress(run(delayed(function)(item) for item in items), label, len(items)))
