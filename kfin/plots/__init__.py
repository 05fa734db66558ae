"""Results in, Axes out: one module per notebook and one shared style."""
