import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from kfin.parallel import one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_callers_blas_threads_come_back_after_nesting_and_errors():
    with one_blas_thread:
        pass  # loads SciPy's pool
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with pytest.raises(ZeroDivisionError), one_blas_thread:
            with one_blas_thread:
                assert blas_threads() == {1}
            assert blas_threads() == {1}
            raise ZeroDivisionError
        assert blas_threads() == before
        assert 2 in before
