"""How a pricer is learned: where to call it, on which factors, and how far to trust the fit."""
