"""Pricers, surrogates of one pricer or a whole book, the risk report and reverse stress tests."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
