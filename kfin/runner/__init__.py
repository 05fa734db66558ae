"""Run the notebooks with papermill: parameters, execution and the results file."""


class RunError(Exception):
    """A problem that the user can act on; the command line shows it without a traceback."""
