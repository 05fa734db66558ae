from .conditional import ConditionalGenerator as ConditionalGenerator
from .generator import KernelGenerator as KernelGenerator
from .regression import KernelRegressor as KernelRegressor
