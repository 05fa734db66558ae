"""Read what `Report` left in an executed notebook, and put its numbers into the prose."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from nbformat import NotebookNode

from kfin.report import markdown_text
from kfin.runner import RunError

_ROLE = re.compile(r"\{glue:text\}`(\w+)(?::([^`]*))?`")
# Fenced code matches too, with an empty group, so that its comments are not taken for headings.
HEADING = re.compile(r"^```(?s:.*?)^```|^#{1,6} +(.+?) *$", re.MULTILINE)


def records(notebook: NotebookNode) -> Iterator[tuple[NotebookNode, str, dict[str, Any]]]:
    """Every reported item, with its cell and the heading that it sits under."""
    heading = ""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            heading = [heading, *filter(None, HEADING.findall(cell.source))][-1]
        for output in cell.get("outputs", []):
            if record := output.get("metadata", {}).get("kfin"):
                yield cell, heading, dict(record)


def findings(notebook: NotebookNode) -> tuple[dict[str, Any], dict[str, float]]:
    """What a notebook found, and apart from that its timings."""
    found: dict[str, Any] = {
        "data": [],
        "claims": [],
        "values": {},
        "files": [],
        "key_figure": None,
    }
    timings = {}
    for _, heading, record in records(notebook):
        match record.pop("kind"):
            case "data":
                found["data"].append(record)
            case "claim":
                found["claims"].append({**record, "heading": heading})
            case "value":
                found["values"][record["name"]] = record["value"]
            case "timing":
                timings[record["name"]] = record["value"]
            case _:
                found["files"].append(record["file"])
                if record.pop("key", False):
                    found["key_figure"] = record
    return found, timings


def fill_prose(notebook: NotebookNode, name: str) -> None:
    """Replace each ``glue:text`` role by its value, and hide the listings that stood in for it."""
    glued = [record for _, _, record in records(notebook) if "value" in record]
    values = {record["name"]: record["value"] for record in glued}
    if twice := [key for key, n in Counter(record["name"] for record in glued).items() if n > 1]:
        raise RunError(f"{name} glues {', '.join(twice)} more than once; use a name for each.")

    def fill(role: re.Match[str]) -> str:
        if role[1] not in values:
            raise RunError(f"The prose of {name} uses {role[1]!r}, which no cell glues.")
        value, style = values[role[1]], role[2] or ""
        if isinstance(value, str):
            return markdown_text(value)
        # The same coercions as MyST-NB makes.
        return format({"d": int, "s": str}.get(style[-1:], type(value))(value), style)

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _ROLE.sub(fill, cell.source)
        for output in cell.get("outputs", []):
            if "scrapbook" in output.get("metadata", {}):
                output.data.pop("text/plain", None)
                output.data.pop("text/html", None)
