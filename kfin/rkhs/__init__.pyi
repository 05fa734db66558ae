from .conditioning.generator import ConditionalGenerator as ConditionalGenerator
from .encoder import KernelEncoder as KernelEncoder
from .generation.generator import KernelGenerator as KernelGenerator
from .generation.scores import fidelity as fidelity
from .kernel_map import energy_matrix as energy_matrix
from .permutations import energy_permutation as energy_permutation
from .permutations import transport_permutation as transport_permutation
from .regression import KernelRegressor as KernelRegressor
