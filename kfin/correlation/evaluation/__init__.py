"""How real a set of correlation matrices looks, and what it does to portfolios."""
