"""Read what `Report` left in an executed notebook."""

import re
from collections.abc import Iterator
from typing import Any

from nbformat import NotebookNode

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
        "findings": [],
        "values": {},
        "files": [],
        "key_figure": None,
    }
    timings: dict[str, float] = {}
    for _, heading, record in records(notebook):
        match record.pop("kind"):
            case "data":
                found["data"].append(record)
            case "claim" | "finding" as kind:
                found["values"] |= record.pop("values")
                found[f"{kind}s"].append({**record, "heading": heading})
            case "value":
                found["values"] |= record["values"]
            case "timing":
                timings |= record["values"]
            case _:
                found["files"].append(record["file"])
                if record.pop("key", False):
                    found["key_figure"] = record
    return found, timings
