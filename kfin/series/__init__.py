"""Time-series models as invertible maps, and what their paths are used for."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
