from .reverse import reverse_stress as reverse_stress
from .surrogate import Surrogate as Surrogate
