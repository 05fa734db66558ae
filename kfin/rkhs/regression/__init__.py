"""Kernel regression that tunes itself."""

from kfin.rkhs.regression.regressor import MAX_CENTRES, KernelRegressor

__all__ = ["MAX_CENTRES", "KernelRegressor"]
