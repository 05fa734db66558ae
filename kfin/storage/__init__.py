"""Save and load fitted models: a zip of JSON and ``.npy`` arrays, with no pickle."""

from kfin.storage.archive import FORMAT_VERSION, load, save
from kfin.storage.atomic import atomic_write
from kfin.storage.state import refitting, restore, storable

__all__ = ["FORMAT_VERSION", "atomic_write", "load", "refitting", "restore", "save", "storable"]
