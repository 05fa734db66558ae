from .datasets import DATASETS as DATASETS
from .datasets import load_dataset as load_dataset
from .files import read_prices as read_prices
from .panel import Panel as Panel
from .panel import load_panel as load_panel
from .tables import read_table as read_table
