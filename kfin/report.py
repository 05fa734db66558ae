"""What a notebook tells its reader: numbers for its prose, tables, figures and verdicts.

Each item travels in the metadata of a cell output, from which `kfin run` writes the results file.
"""

import base64
import csv
import html
import io
import math
import os
import re
import sys
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import check_choice

VERDICTS = {
    "reproduced": "Reproduced",
    "corrected": "Reproduced with a correction",
    "not reproduced": "Not reproduced",
}
GLUE_PREFIX = "application/papermill.record/"  # where MyST-NB looks for glued values
FOLDER_VARIABLE = "KFIN_OUT"

_VERDICT_COLOURS = {"reproduced": "#009E73", "corrected": "#E69F00", "not reproduced": "#D55E00"}
_SHOWN_ROWS, _SHOWN_COLUMNS = 60, 24


class Report:
    """A notebook's findings, shown in its cells and kept for the results file.

    Files are written only when the environment variable ``KFIN_OUT`` names a folder, as it does
    under ``kfin run``. Text output has four significant digits, which is what nbval compares.

    Parameters
    ----------
    name
        The notebook's name, and that of its folder of tables and figures.
    *panels
        The data in use, from `load_panel`. The run records their names and checksums.

    Examples
    --------
    >>> Report("demo").glue(error=0.0123456, assets=3)
    error = 0.01235, assets = 3
    """

    def __init__(self, name: str, *panels: Any) -> None:
        self.name = _file_name(name)
        for panel in panels:
            text = f"Data: {panel.name}, checksum {panel.checksum[:12]}"
            record = {"kind": "data", "name": str(panel.name), "checksum": panel.checksum}
            _show({"text/plain": text}, record)

    def glue(self, **values: Any) -> None:
        """Name numbers or text, for the ``glue:text`` role in the notebook's prose."""
        plain = {name: _plain(value, name) for name, value in values.items()}
        _glue("value", plain, {"text/plain": _listing(plain)})

    def timing(self, **values: float) -> None:
        """Like `glue`, for wall-clock seconds and their ratios, which are never compared."""
        plain = {name: _plain(value, name) for name, value in values.items()}
        _glue("timing", plain, {"text/html": f"<pre>{html.escape(_listing(plain))}</pre>"})

    def table(self, name: str, frame: Any) -> None:
        """Show a DataFrame, a Series or a result's summary, and write all of it as NAME.csv."""
        if isinstance(frame, pd.Series):
            frame = frame.to_frame(name if frame.name is None else frame.name)
        elif not isinstance(frame, pd.DataFrame):
            frame = frame.summary()
        file = self._write(f"{_file_name(name)}.csv", _spreadsheet(frame))
        options = {"float_format": short, "max_rows": _SHOWN_ROWS, "max_cols": _SHOWN_COLUMNS}
        with pd.option_context("display.max_colwidth", None):
            text, table = frame.to_string(**options), frame.to_html(border=0, **options)
        page = f'<div class="mathjax_ignore tex2jax_ignore" style="overflow-x:auto">{table}</div>'
        _show({"text/plain": text, "text/html": page}, {"kind": "table", "file": file})

    def figure(self, name: str, axes: Any, key: bool = False) -> None:
        """Show the figure of some Axes, write it as NAME.png and close it.

        `key` marks the notebook's one figure for the book's front page.
        """
        import matplotlib.pyplot as plt

        from kfin.plots.style import styled

        first = np.ravel(list(axes.values()) if isinstance(axes, dict) else axes)[0]
        figure, image = first.figure.figure, io.BytesIO()
        styled(figure.savefig)(image, format="png", dpi=100, facecolor="white")
        plt.close(figure)
        file = self._write(f"{_file_name(name)}.png", image.getvalue())
        titles = [figure.get_suptitle(), *(panel.get_title() for panel in figure.axes)]
        description = "; ".join(filter(None, titles)) or name
        shown = {
            "text/plain": f"<Figure {name}>",
            "image/png": base64.b64encode(image.getvalue()).decode(),
        }
        record = {"kind": "figure", "file": file, "key": key, "description": description}
        _show(shown, record)

    def claim(self, place: str, statement: str, *, measured: str, verdict: str) -> None:
        """Give the verdict on one figure or claim of a paper, for the book's scorecard.

        Parameters
        ----------
        place
            Where the paper makes it, such as "Figure 6".
        statement, measured
            What the paper says and what this run found, as plain text.
        verdict
            "reproduced", "corrected" (reproduced with a correction) or "not reproduced".
        """
        title = f"{place}: {VERDICTS[check_choice(verdict, 'verdict', VERDICTS)].lower()}"
        lines = [f"The paper: {statement}", f"Measured: {measured}"]
        page = (
            '<div class="mathjax_ignore tex2jax_ignore" style="margin:.5em 0;padding:.2em .8em;'
            f'border-left:4px solid {_VERDICT_COLOURS[verdict]}"><b>{html.escape(title)}</b><br>'
            f"{'<br>'.join(map(html.escape, lines))}</div>"
        )
        record = {"place": place, "statement": statement, "measured": measured, "verdict": verdict}
        shown = {"text/plain": "\n".join([title, *lines]), "text/html": page}
        _show(shown, {"kind": "claim", **record})

    def _write(self, name: str, content: bytes) -> str:
        file = f"{self.name}/{name}"
        if folder := os.environ.get(FOLDER_VARIABLE):
            Path(folder, self.name).mkdir(parents=True, exist_ok=True)
            Path(folder, file).write_bytes(content)
        return file


def short(number: float) -> str:
    """Four significant digits, or whole units between ten thousand and a million."""
    return f"{number:,.0f}" if 9999.5 <= abs(number) < 1e6 else f"{number + 0.0:.4g}"


def markdown_text(text: str) -> str:
    """Text that JupyterLab and the book both show as it is, never as markup or maths."""
    text = " ".join(text.split())
    escaped = re.sub(r"[\\`*_{}\[\]<>&#|~$@]|:(?=//)", lambda mark: f"&#{ord(mark[0])};", text)
    if "$" in text or "\\" in text:
        return f'<span class="mathjax_ignore tex2jax_ignore">{escaped}</span>'
    return escaped


def _show(shown: dict[str, str], record: dict[str, Any], metadata: Any = None) -> None:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        shell.display_pub.publish(shown, {"kfin": record, **(metadata or {})})
    elif "text/plain" in shown:
        print(shown["text/plain"])


def _glue(kind: str, values: dict[str, Any], listing: dict[str, str]) -> None:
    """One hidden output per value. The first also lists them all, which the book leaves out."""
    for position, (name, value) in enumerate(values.items()):
        shown = {f"{GLUE_PREFIX}text/plain": repr(value), **(listing if position == 0 else {})}
        finite = not isinstance(value, float) or math.isfinite(value)
        record = {"kind": kind, "name": name, "value": value if finite else repr(value)}
        _show(shown, record, {"scrapbook": {"name": name, "mime_prefix": GLUE_PREFIX}})


def _plain(value: Any, name: str) -> bool | int | float | str:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(f"{float(value):.8g}") + 0.0
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return value.date().isoformat()
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return _plain(value[()], name)
    if isinstance(value, list | tuple | pd.Index):
        items = [_plain(item, name) for item in value]
        return ", ".join(short(item) if isinstance(item, float) else str(item) for item in items)
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        raise ValueError(f"{name} has shape {value.shape}; glue one number, or show a table.")
    return str(value)


def _listing(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} = {short(value) if isinstance(value, float) else value}"
        for name, value in values.items()
    )


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise ValueError(f"name is {name!r}; it names a file, so use letters, digits, - and _.")
    return name


def _spreadsheet(frame: pd.DataFrame) -> bytes:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""
    formula = re.compile(r"(?!-(\d+\.?\d*(e[-+]\d+)?|inf)\Z)(\s*[=+\-@]|[\t\r])")
    rows = csv.reader(io.StringIO(frame.to_csv(lineterminator="\r\n"), newline=""))
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{field}" if formula.match(field) else field for field in row] for row in rows
    )
    content = text.getvalue()
    return content.encode("ascii" if content.isascii() else "utf-8-sig")  # Excel needs the mark
