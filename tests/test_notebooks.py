"""What nbval takes on trust: a notebook with no stored outputs passes whatever it computes."""

import nbformat
import pytest

from kfin.runner.findings import fill_prose, findings, records
from kfin.runner.notebooks import find_notebooks, short_name
from kfin.runner.parameters import choose, convert, declared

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


def test_it_names_its_data_gives_verdicts_and_glues_its_prose(path):
    notebook = nbformat.read(path, 4)
    found, _ = findings(notebook)
    assert found["data"] and found["claims"] and found["key_figure"]
    assert len(set(found["files"])) == len(found["files"])
    fill_prose(notebook, path.name)
    assert not any("{glue" in cell.source for cell in notebook.cells)


def test_its_parameters_can_be_set_from_a_profile_and_the_command_line(path):
    parameters = declared(path)
    assert {"data", "assets", "start", "end", "seed"} <= set(parameters)
    for one in parameters.values():
        assert convert(str(one.default), one.kind) == one.default, one.line
    assert choose([path], "paper", {})[0]["data"] != parameters["data"].default
