"""Long loops: progress bars, BLAS threads, and joblib so that any back end can spread them."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ContextDecorator
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _OneBlasThread(ContextDecorator):
    """Run a loop over small matrices on one BLAS thread, then restore the caller's setting.

    NumPy and SciPy each bring a thread pool, and each pool spins while the other works: such a
    loop can run ten times slower on two threads than on one. The setting belongs to the process,
    so the last of several overlapping callers restores it.
    """

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        self._pools: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._pools is None:
                import scipy.linalg  # noqa: F401  (its pool must be loaded to be found)
                from threadpoolctl import ThreadpoolController

                self._pools = ThreadpoolController().select(user_api="blas")
            if not self._callers:
                self._limit = self._pools.limit(limits=1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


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
