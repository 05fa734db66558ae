"""Build the book: ``python book/build.py FOLDER``, from stored notebooks or a run's copies.

Its sources are put together in book/_build/source, and the pages land in book/_build/html.
"""

import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import nbformat
from api_pages import api_pages, calls_used
from generated import Generated, section_label
from keep_results import keep

from kfin.runner import RunError
from kfin.runner.findings import HEADING, records
from kfin.runner.notebooks import find_notebooks

BOOK = Path(__file__).resolve().parent


def flatten_links(text: str) -> str:
    """Links follow the repository's folders, but the book's pages and chapters share one."""
    return re.sub(r"\]\((\.\./)?(book|notebooks)/", "](", text)


def add_chapter(path: Path, folder: Path) -> None:
    """Copy a notebook, with a label on each heading for the scorecard to link to."""
    notebook, labelled = nbformat.read(path, as_version=4), set()

    def label(match: re.Match[str]) -> str:
        name = section_label(path.stem, match[1] or "")
        if not match[1] or name in labelled:
            return match[0]
        labelled.add(name)
        return f"\n({name})=\n{match[0]}"

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = HEADING.sub(label, flatten_links(cell.source))
        for shown in [output.get("data", {}) for output in cell.get("outputs", [])]:
            if "text/markdown" in shown:
                shown["text/markdown"] = flatten_links(shown["text/markdown"])
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    if links := calls_used(code):
        notebook.cells.append(nbformat.v4.new_markdown_cell(f"## In the API\n\n{links}"))
    for cell, _, record in records(notebook):
        if record["kind"] == "figure":
            cell.metadata["mystnb"] = {"image": {"alt": record["description"]}}
        elif record["kind"] in ("claim", "finding"):  # its code would say the same again
            cell.metadata.tags = sorted({*cell.metadata.get("tags", []), "hide-input"})
    nbformat.write(notebook, folder / path.name)


def assemble(notebooks: list[Path], source: Path) -> None:
    """Write all that Jupyter Book reads into the new folder `source`."""
    shutil.copytree(BOOK, source, ignore=shutil.ignore_patterns("_build", "*.py", "__pycache__"))
    (source / "api").mkdir()
    for path in notebooks:
        add_chapter(path, source)
    with suppress(RunError):  # chapters of the paper profile bring their own scorecard
        keep(notebooks[0].parent, find_notebooks("all"), source / "results")
    generated = Generated(source)
    for page in source.glob("*.md"):
        text = flatten_links(page.read_text(encoding="utf-8"))
        text = re.sub(
            r"(?m)^<!-- generated: (\w+) -->$", lambda m: getattr(generated, m[1])(), text
        )
        page.write_text(text, encoding="utf-8")
    for name, text in api_pages().items():
        (source / "api" / f"{name.replace('.', '_')}.md").write_text(text, encoding="utf-8")


def main(folder: Path) -> int:
    notebooks = [folder / shipped.name for shipped in find_notebooks("all")]
    if missing := [path.name for path in notebooks if not path.is_file()]:
        sys.exit(
            f"{folder} lacks {', '.join(missing)}; make them with `kfin run all --out {folder}`."
        )
    build = BOOK / "_build"
    shutil.rmtree(build, ignore_errors=True)
    assemble(notebooks, build / "source")
    builder = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build"]
    options = ["--path-output", str(BOOK), "--warningiserror", "--keep-going", "--quiet"]
    failed = subprocess.run([*builder, str(build / "source"), *options], check=False).returncode
    if not failed:
        for path in notebooks:  # a download is the notebook itself, without the book's markup
            shutil.copy(path, build / "html" / "_sources")
    return failed


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
