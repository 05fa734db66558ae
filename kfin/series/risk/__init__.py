"""A portfolio's risk on paths, and the test of that risk on later dates."""
