"""Keep a paper run for the book: ``python book/keep_results.py runs/paper``.

Its results file and each notebook's key figure go to book/results, to be committed.
"""

import shutil
import sys
from pathlib import Path

from kfin.runner import RunError
from kfin.runner.notebooks import find_notebooks
from kfin.runner.parameters import choose, in_effect
from kfin.runner.run import read_results, write_results

KEPT = Path(__file__).resolve().parent / "results"


def keep(folder: Path, notebooks: list[Path], kept: Path) -> None:
    """Refuses anything but the paper profile as it stands, since the scorecard says it is that."""
    results = read_results(folder)
    for notebook, parameters in zip(notebooks, choose(notebooks, "paper", {}), strict=True):
        run = results["notebooks"].get(notebook.stem)
        if run is None or run["parameters"] != in_effect(notebook, parameters):
            raise RunError(
                f"{folder} has no run of {notebook.name} under the paper profile's own parameters; "
                f"make one with `kfin run {notebook.stem} --profile paper --out {folder}`."
            )
    results = {
        part: {notebook.stem: entries[notebook.stem] for notebook in notebooks}
        for part, entries in results.items()
    }
    shutil.rmtree(kept / "figures", ignore_errors=True)
    (kept / "figures").mkdir(parents=True)
    for name, run in results["notebooks"].items():
        if run["key_figure"]:
            shutil.copyfile(folder / run["key_figure"]["file"], kept / "figures" / f"{name}.png")
    write_results(results, kept / "paper.json")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        keep(Path(sys.argv[1]), find_notebooks("all"), KEPT)
    except RunError as problem:
        sys.exit(str(problem))
