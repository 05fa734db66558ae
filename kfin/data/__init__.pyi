from .datasets import DATASETS as DATASETS
from .datasets import load_dataset as load_dataset
from .panel import Panel as Panel
from .panel import load_panel as load_panel
