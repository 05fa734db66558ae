"""What a notebook tells its reader: numbers for its prose, tables, figures and verdicts.

Each item travels in the metadata of a cell output, from which `kfin run` writes the results file.
"""

import base64
import csv
import html
import inspect
import io
import json
import math
import os
import re
import string
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from kfin.checks import check_choice
from kfin.parallel import running_shell
from kfin.results import NO_MATHS, Model, ShownAsTable, as_html, as_text, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kfin.data import Panel

Plain: TypeAlias = bool | int | float | str

# What failed comes first, here and in the scorecard.
VERDICTS = {
    "not reproduced": "Not reproduced",
    "inconclusive": "Inconclusive",
    "not tested": "Not tested",
    "corrected": "Reproduced with a correction",
    "reproduced": "Reproduced",
}
COLOURS = dict(zip(VERDICTS, ["#D55E00", "#CC79A7", "#888888", "#E69F00", "#009E73"], strict=True))
FOLDER_VARIABLE = "KFIN_OUT"
JUDGE_VARIABLE = "KFIN_JUDGE"  # set by `kfin run` for the paper profile as it stands

_NO_VERDICT_COLOUR = "#0072B2"
_HEADLINE_ID = "kfin-headline"
_PACKAGE = Path(__file__).resolve().parent
_KEPT_RESULTS = (_PACKAGE / "paper.json", _PACKAGE.parent / "book/results/paper.json")


class Report(Model):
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
    >>> Report("demo").say("The error is {error:.2g} bp on {n} assets.", error=0.0123456, n=3)
    The error is 0.012 bp on 3 assets.
    """

    _answer: ClassVar[str] = "*Run the notebook to see its answer here.*"

    def __init__(self, name: str, *panels: "Panel") -> None:
        self.name = _file_name(name)
        for panel in panels:
            text = f"Data: {panel.name}, checksum {panel.checksum[:12]}"
            record = {"kind": "data", "name": str(panel.name), "checksum": panel.checksum}
            page = f"<small {NO_MATHS}>{html.escape(text)}</small>"
            _show({"text/plain": text, "text/html": page}, record)

    @classmethod
    def headline(cls) -> None:
        """Keep a place at the top of a notebook, which `answer` fills."""
        _show({"text/markdown": cls._answer}, None, transient={"display_id": _HEADLINE_ID})

    def answer(self, template: str, /, **values: object) -> None:
        """Like `say`, but the text goes where `headline` stands."""
        Report._answer, record = _fill(template, values), _values("value", values)
        shown = {"text/markdown": Report._answer}
        _show(shown, record, transient={"display_id": _HEADLINE_ID}, update=True)

    def say(self, template: str, /, **values: object) -> None:
        """Show Markdown with this run's numbers in its ``{name:format}`` fields, and record them.

        Text among the values stays text. A brace of the template's own is doubled.
        """
        _show({"text/markdown": _fill(template, values)}, _values("value", values))

    def glue(self, **values: object) -> None:
        """List named numbers or text, and record them in the results file."""
        _show({"text/plain": _listing(values)}, _values("value", values))

    def timing(self, template: str = "", /, **values: float) -> None:
        """Like `say`, for wall-clock seconds and their ratios, which are never compared."""
        text = _fill(template, values) if template else markdown_text(_listing(values))
        _show({"text/markdown": text}, _values("timing", values))

    def table(
        self,
        name: str,
        frame: pd.DataFrame | pd.Series | Model | ShownAsTable,
        decimals: int | dict[str, int] | None = None,
    ) -> None:
        """Show a DataFrame, a Series or a result's summary, and write all of it as NAME.csv.

        `decimals`, for all columns or by column, rounds what is shown and never the file.
        """
        if isinstance(frame, pd.Series):
            frame = frame.to_frame(name if frame.name is None else frame.name)
        table = frame if isinstance(frame, pd.DataFrame) else frame.summary()
        file = self._write(f"{_file_name(name)}.csv", _spreadsheet(table))
        table = table if decimals is None else table.round(decimals)
        shown = {"text/plain": as_text(table), "text/html": as_html(table)}
        _show(shown, {"kind": "table", "file": file})

    def figure(
        self, name: str, axes: "Axes | np.ndarray | dict", key: bool = False, *, caption: str = ""
    ) -> None:
        """Show the figure of some Axes, write it as NAME.png and close it.

        `caption` says in plain text what it shows, and is also its alt text. `key` marks the
        notebook's one figure for the book's front page.
        """
        import matplotlib.pyplot as plt

        from kfin.plots.style import styled

        first = np.ravel(np.array(list(axes.values()) if isinstance(axes, dict) else axes))[0]
        figure, image = first.figure.figure, io.BytesIO()
        styled(figure.savefig)(image, format="png", dpi=100, facecolor="white")
        plt.close(figure)
        file = self._write(f"{_file_name(name)}.png", image.getvalue())
        titles = [figure.get_suptitle(), *(panel.get_title() for panel in figure.axes)]
        description = caption or "; ".join(filter(None, titles)) or name
        shown = {
            "text/plain": f"<Figure {name}>",
            "image/png": base64.b64encode(image.getvalue()).decode(),
        }
        _show(shown, {"kind": "figure", "file": file, "key": key, "description": description})
        if caption:
            _show({"text/markdown": f"*{markdown_text(caption)}*"}, None)

    def claim(
        self,
        place: str,
        statement: str,
        *,
        measured: str,
        verdict: str,
        why: str = "",
        **values: object,
    ) -> None:
        """Check one figure or claim of a paper, for the book's scorecard.

        A claim has one verdict, that of the paper profile. A shipped notebook at its defaults
        quotes it, and a run on other data or parameters shows its measurements alone.

        Parameters
        ----------
        place
            Where the paper makes it, such as "Figure 6"; one name for each claim.
        statement, measured, why
            What the paper says, what this run found and the verdict's reason, as plain text.
        verdict
            The outcome of this run's test: "reproduced", "corrected" (reproduced with a
            correction), "not reproduced", "inconclusive" or "not tested".
        **values
            Numbers behind the claim, for the results file.
        """
        check_choice(verdict, "verdict", VERDICTS)
        record = {"place": place, "statement": statement, "measured": measured}
        record |= _values("claim", values)
        lines = [f"The paper: {statement}", f"Measured here: {measured}"]
        if os.environ.get(JUDGE_VARIABLE):
            judged, reasons = {"verdict": verdict, "why": why}, [why]
            record |= judged
        elif judged := self._kept_claims().get(place, {}):
            there = "the same." if judged["measured"] == measured else judged["measured"]
            reasons = [f"Under the paper profile, which decides: {there}", judged.get("why", "")]
        else:
            _show(_box(place, lines, _NO_VERDICT_COLOUR), record)
            return
        title = f"{place}: {VERDICTS[judged['verdict']].lower()}"
        _show(_box(title, lines, COLOURS[judged["verdict"]], reasons), record)

    def finding(self, title: str, text: str, **values: object) -> None:
        """State in plain text a result that the papers do not claim, and record its `values`."""
        record = {"title": title, "text": text} | _values("finding", values)
        _show(_box(f"Our finding: {title}", [text], _NO_VERDICT_COLOUR), record)

    def _kept_claims(self) -> dict[str, dict[str, str]]:
        """The paper profile's claims, if this is a shipped notebook with its own parameters."""
        path, shell = next(filter(Path.is_file, _KEPT_RESULTS), None), running_shell()
        runs = json.loads(path.read_bytes())["notebooks"] if path and shell else {}
        for notebook, run in runs.items():
            if notebook.partition("_")[2] == self.name and "defaults" in run:
                used = {name: shell.user_ns.get(name) for name in run["defaults"]}
                if json.loads(json.dumps(used, default=repr)) == run["defaults"]:
                    return {claim["place"]: claim for claim in run["claims"]}
        return {}

    def _write(self, name: str, content: bytes) -> str:
        file = f"{self.name}/{name}"
        if folder := os.environ.get(FOLDER_VARIABLE):
            Path(folder, self.name).mkdir(parents=True, exist_ok=True)
            Path(folder, file).write_bytes(content)
        return file


def markdown_text(text: str) -> str:
    """Text that JupyterLab and the book both show as it is, never as markup or maths."""
    text = " ".join(text.split())
    escaped = re.sub(r"[\\`*_{}\[\]<>&#|~$@]|:(?=//)", lambda mark: f"&#{ord(mark[0])};", text)
    if "$" in text or "\\" in text:
        return f"<span {NO_MATHS}>{escaped}</span>"
    return escaped


def _show(shown: dict[str, str], record: dict[str, Any] | None, **options: object) -> None:
    if shell := running_shell():
        shell.display_pub.publish(shown, {"kfin": record} if record else {}, **options)
    else:
        print(shown.get("text/plain") or html.unescape(shown["text/markdown"]))


def _box(title: str, lines: list[str], colour: str, reasons: Sequence[str] = ()) -> dict[str, str]:
    """The text form, which nbval compares, has this run's own lines alone."""
    body = "<br>".join(map(html.escape, filter(None, [*lines, *reasons])))
    page = (
        f'<div {NO_MATHS} style="margin:.5em 0;padding:.2em .8em;'
        f'border-left:4px solid {colour}"><b>{html.escape(title)}</b><br>{body}</div>'
    )
    return {"text/plain": "\n".join([title, *lines]), "text/html": page}


class _Prose(string.Formatter):
    def format_field(self, value: Plain, style: str) -> str:
        if isinstance(value, str):
            return markdown_text(value)
        return number(value) if isinstance(value, float) and not style else format(value, style)


def _fill(template: str, values: Mapping[str, object]) -> str:
    plain = {name: _plain(value, name) for name, value in values.items()}
    try:
        return _Prose().vformat(inspect.cleandoc(template), (), plain)
    except LookupError as error:
        raise ValueError(
            f"The template has a field {error} with no value; pass one, or double its braces."
        ) from None


def _values(kind: str, values: Mapping[str, object]) -> dict[str, Any]:
    plain = {name: _plain(value, name) for name, value in values.items()}
    # JSON has no infinity or NaN.
    odd = {k: repr(v) for k, v in plain.items() if isinstance(v, float) and not math.isfinite(v)}
    return {"kind": kind, "values": plain | odd}


def _plain(value: object, name: str) -> Plain:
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
        return ", ".join(number(item) if isinstance(item, float) else str(item) for item in items)
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        raise ValueError(f"{name} has shape {value.shape}; pass one number, or show a table.")
    return str(value)


def _listing(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {_plain([value], name)}" for name, value in values.items())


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
