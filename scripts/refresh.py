"""Renew the outputs stored in the notebooks: ``python -m scripts.refresh [NAME ...]``."""

import ast
import contextlib
import sys
import tempfile
from pathlib import Path

import nbformat

from kfin.runner import RunError
from kfin.runner.notebooks import execute, find_notebooks
from kfin.storage import atomic_write

_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"file_extension": ".py", "name": "python", "pygments_lexer": "ipython3"},
}


def is_prose(source: str) -> bool:
    """Whether a cell only shows text, so that its code is of no use to a reader."""
    calls = ("report.say(", "report.answer(", "report.timing(", "kfin.Report.headline(")
    lines = [ast.unparse(node) for node in ast.parse(source).body]
    return {line.startswith(calls) for line in lines if line != "import kfin"} == {True}


def refresh(path: Path) -> None:
    """Run a notebook as nbval will, and store its outputs with nothing of this machine's."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(path.parent):
        try:
            notebook = execute(path, {}, Path(folder))
        except RunError as error:
            raise RunError(str(error).rpartition("\n")[0]) from None  # the copy is not kept
    notebook.metadata = nbformat.from_dict(_METADATA)
    notebook.nbformat_minor = 5
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
        tags = set(cell.metadata.get("tags", [])) - {"remove-input"}
        cell.metadata.pop("jupyter", None)
        if cell.cell_type == "code" and is_prose(cell.source):
            tags.add("remove-input")
            cell.metadata.jupyter = {"source_hidden": True}
        cell.metadata.tags = sorted(tags)
        if not tags:
            cell.metadata.pop("tags", None)
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr":
                print(f"Cell [{cell.execution_count}] warns: {output.text}", file=sys.stderr)
                cell.outputs.remove(output)
    with atomic_write(path) as file:
        file.write(f"{nbformat.writes(notebook)}\n".encode())
    print(f"{path.name}: stored, {path.stat().st_size / 1e6:.2f} MB", flush=True)


if __name__ == "__main__":
    try:
        for name in sys.argv[1:] or ["all"]:
            for found in find_notebooks(name):
                refresh(found)
    except RunError as problem:
        sys.exit(str(problem))
