"""The command, the refresh and nbval, on a notebook that takes a second."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from kfin.cli import main
from kfin.runner import RunError, notebooks
from kfin.runner.findings import fill_prose
from kfin.runner.refresh import refresh

ROOT = Path(__file__).parents[2]
PARAMETERS = 'label: str | None = "a"\nscale: float = 1.0\nseed: int = 0'
WORK = """\
import random, time, types, pandas, kfin, desk
report = kfin.Report("demo", types.SimpleNamespace(name="mine", checksum="c0ffee"))
value = scale * desk.price() * random.Random(seed).random()
report.timing(seconds=time.time() % 1000)"""


def write_notebook(path, *code):
    cells = [
        new_markdown_cell("# Demo\n\n{glue:text}`label` is worth {glue:text}`value:.2f`."),
        new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
        new_code_cell(WORK),
        new_code_cell("report.glue(value=value, label=label)"),
        new_markdown_cell("## Findings\n\n```bash\n# not a heading\n```"),
        new_code_cell('report.table(f"seed{seed}", pandas.Series([value]))'),
        new_code_cell(
            'report.claim("Figure 1", "x", measured=f"{value:.4g}", verdict="corrected")'
        ),
        *map(new_code_cell, code),
    ]
    nbformat.write(new_notebook(cells=cells), path)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A user's working directory, with a module of their own, and the shipped notebooks in it."""
    (tmp_path / "desk.py").write_text("def price():\n    return 100\n")
    write_notebook(tmp_path / "01_demo.ipynb", "assert scale < 2, 'too large'")
    monkeypatch.setattr(notebooks, "FOLDER", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_run_records_what_it_used_and_found(folder, capfd, monkeypatch):
    other = folder / "jupyter/kernels/python3"  # another environment's kernel must not be used
    other.mkdir(parents=True)
    (other / "kernel.json").write_text('{"argv": ["false"], "display_name": "", "language": ""}')
    monkeypatch.setenv("JUPYTER_PATH", str(folder / "jupyter"))
    label = '$a$ "b" \\n {c} 💶'
    out = folder / "my {runs}"
    command = ["run", "demo", "-p", "scale", "-1e-1", "-p", "label", label, "--out", str(out)]
    runs = []
    for _ in range(2):
        assert main(command) == 0
        runs.append(json.loads((out / "results.json").read_bytes()))
    assert capfd.readouterr().err == ""
    assert runs[0]["notebooks"] == runs[1]["notebooks"]
    assert runs[0]["timings"]["01_demo"]["seconds"] != runs[1]["timings"]["01_demo"]["seconds"]
    run = runs[0]["notebooks"]["01_demo"]
    assert run["parameters"] == {"label": label, "scale": -0.1, "seed": 0}
    assert run["values"] == {"value": pytest.approx(-8.4442185), "label": label}
    assert run["data"] == [{"name": "mine", "checksum": "c0ffee"}] and "numpy" in run["versions"]
    assert [(c["measured"], c["heading"]) for c in run["claims"]] == [("-8.444", "Findings")]
    prose = nbformat.read(out / "01_demo.ipynb", 4).cells[0].source
    assert prose.endswith("is worth -8.44.") and "$" not in prose
    assert sorted(path.name for path in out.iterdir()) == ["01_demo.ipynb", "demo", "results.json"]


def test_a_failure_names_the_cell_and_keeps_earlier_outputs(folder, capsys):
    out = folder / "runs/default"
    assert main(["run", "demo"]) == 0
    before = (out / "01_demo.ipynb").read_bytes()
    nbformat.write(new_notebook(cells=[new_code_cell("1")]), "02_next.ipynb")
    assert main(["run", "all", "-p", "scale", "3"]) == 1
    message = capsys.readouterr().err
    assert "01_demo.ipynb failed in cell [7]" in message and "AssertionError: too large" in message
    assert (out / "01_demo.ipynb").read_bytes() == before
    assert (out / "unfinished-demo/demo/seed0.csv").is_file()
    assert (out / "02_next.ipynb").is_file()

    assert main(["run", "demo", "-p", "seed", "1"]) == 0
    assert [path.name for path in (out / "demo").iterdir()] == ["seed1.csv"]
    assert not (out / "unfinished-demo").exists()
    assert len(json.loads((out / "results.json").read_bytes())["notebooks"]) == 2


def test_a_kernel_that_dies_is_a_failure_of_its_cell(folder, capsys):
    cells = [new_code_cell("1"), new_code_cell("import os; os._exit(9)"), new_code_cell("2")]
    nbformat.write(new_notebook(cells=cells), "own.ipynb")
    assert main(["run", "own.ipynb"]) == 1
    assert "own.ipynb failed in cell [2]: Python died" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "nothing"], "choose one of all, demo"),
        (["run", "demo", "-p", "sclae", "1"], "scale: float = 1.0"),
        (["run", "demo", "--out", "."], "would replace the notebook"),
    ],
)
def test_a_refused_command_writes_nothing(folder, capsys, words, message):
    assert main(words) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in folder.iterdir()) == ["01_demo.ipynb", "desk.py"]


def test_prose_that_nothing_glues_is_an_error(folder):
    with pytest.raises(RunError, match="uses 'label', which no cell glues"):
        fill_prose(nbformat.read("01_demo.ipynb", 4), "demo")


def test_nbval_ignores_timings_and_sees_a_result_scaled_by_a_thousandth(folder):
    refresh(folder / "01_demo.ipynb")
    stored = (folder / "01_demo.ipynb").read_text()
    assert "{glue:text}" in stored and str(folder) not in stored
    (folder / "02_scaled.ipynb").write_text(stored.replace("float = 1.0", "float = 1.001"))
    shutil.copy(ROOT / "conftest.py", folder)
    nbval = ["--nbval", "--nbval-current-env", f"--nbval-sanitize-with={ROOT}/notebooks/nbval.cfg"]
    command = [sys.executable, "-m", "pytest", "-q", "-rf", *nbval]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    failed = [line.split(" - ")[0] for line in lines if line.startswith("FAILED")]
    assert failed == [f"FAILED 02_scaled.ipynb::Cell {n}" for n in (2, 3, 4)]  # glue, table, claim
    assert "3 failed, 9 passed" in lines[-1]
