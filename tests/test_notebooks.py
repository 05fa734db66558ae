"""What nbval takes on trust: a notebook with no stored outputs passes whatever it computes."""

import json
import re
from pathlib import Path

import nbformat
import pytest

from kfin.report import VERDICTS
from kfin.runner.findings import findings, records
from kfin.runner.notebooks import find_notebooks, short_name
from kfin.runner.parameters import choose, convert, declared, in_effect

KEPT = Path(__file__).parents[1] / "book/results/paper.json"

pytestmark = pytest.mark.parametrize("path", find_notebooks("all"), ids=short_name)


def test_every_code_cell_has_been_run_in_order(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not any(out.output_type == "error" for cell in code for out in cell.outputs)
    assert not any({"papermill", "execution"} & set(cell.metadata) for cell in code)


def test_nbval_has_numbers_to_compare(path):
    compared = {
        record["kind"]
        for cell, _, record in records(nbformat.read(path, 4))
        if not {"nbval-ignore-output", "nbval-skip"} & set(cell.metadata.get("tags", []))
    }
    assert compared & {"value", "table"}


def test_nbval_ignores_under_a_tenth_of_the_cells(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    tags = [tag for cell in code for tag in cell.metadata.get("tags", [])]
    assert sum(tag.startswith("nbval-") for tag in tags) < len(code) / 10


def test_it_opens_with_its_answer_and_names_its_data_and_files(path):
    notebook = nbformat.read(path, 4)
    found, _ = findings(notebook)
    assert found["data"] and found["key_figure"]
    assert len(set(found["files"])) == len(found["files"])
    headline = next(cell for cell in notebook.cells if cell.cell_type == "code")
    assert re.search(r"\d", headline.outputs[0].data["text/markdown"])
    assert not re.search(r"glue:text|jupyter\.widget", path.read_text("utf-8"))


def test_its_verdicts_are_the_scorecards(path):
    kept = json.loads(KEPT.read_bytes())["notebooks"][path.stem]
    assert kept["defaults"] == in_effect(path, {}), "run `make results`"
    assert kept["parameters"] == in_effect(path, choose([path], "paper", {})[0])
    shown = [
        output.data["text/plain"].splitlines()[0]
        for cell in nbformat.read(path, 4).cells
        for output in cell.get("outputs", [])
        if output.get("metadata", {}).get("kfin", {}).get("kind") == "claim"
    ]
    assert shown == [f"{c['place']}: {VERDICTS[c['verdict']].lower()}" for c in kept["claims"]]
    assert len({claim["place"] for claim in kept["claims"]}) == len(shown) > 0
    assert all(claim["why"] for claim in kept["claims"])


def test_its_links_lead_somewhere_in_jupyterlab(path):
    for target in re.findall(r"\]\((?!https?:|#)([\w./-]+\.\w+)", path.read_text("utf-8")):
        assert (path.parent / target).is_file(), target


def test_its_parameters_can_be_set_from_a_profile_and_the_command_line(path):
    parameters = declared(path)
    assert {"data", "assets", "start", "end", "seed"} <= set(parameters)
    for one in parameters.values():
        assert convert(str(one.default), one.kind) == one.default, one.line
    assert choose([path], "paper", {})[0]["data"] != parameters["data"].default
