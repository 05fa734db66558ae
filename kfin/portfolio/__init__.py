"""Mean-variance weights, indicators, strategies and a walk-forward backtest."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
