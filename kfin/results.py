"""What result objects share: they show as a table."""

import pandas as pd


class ShownAsTable:
    """Mixin for ``@dataclass(frozen=True, repr=False)`` results that define `summary`."""

    def summary(self) -> pd.DataFrame:
        """The result as one table."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().to_string(float_format="{:.4g}".format, max_rows=40)

    def _repr_html_(self) -> str:
        return self.summary().to_html(float_format="{:.4g}".format, max_rows=40, border=0)
