import json
import re
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kfin
from kfin.storage import FORMAT_VERSION, state

HERE = Path(__file__).parent
kinds = SimpleNamespace(**runpy.run_path(str(HERE / "all_kinds.py")))
first = SimpleNamespace(**kinds.FIRST)
TODAYS = sorted(HERE.glob(f"format{FORMAT_VERSION}/*.kfin"))


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def models_in(node):
    """The class and the state of each model in a file's JSON."""
    if isinstance(node, list) and node[:1] == ["object"]:
        yield node[1], node[3]
    if isinstance(node, list | dict):
        for part in node.values() if isinstance(node, dict) else node:
            yield from models_in(part)


def test_every_model_gives_identical_results_in_a_new_process(tmp_path):
    expected = {}
    for name, (fit, _) in kinds.KINDS.items():
        kfin.save(model := fit(), tmp_path / f"{name}.kfin")
        expected[name] = kinds.results(name, model)
    code = "import json, sys, all_kinds; print(json.dumps(all_kinds.saved_results(sys.argv[1])))"
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=HERE)
    np.testing.assert_equal(json.loads(output), expected)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(
    "path",
    sorted([*HERE.glob("*.kfin"), *HERE.glob("format*/*.kfin")]),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_files_saved_earlier_give_the_results_that_they_gave_then(path, saved_again, tmp_path):
    model = kfin.load(path)
    if saved_again:
        kfin.save(model, tmp_path / "again.kfin")
        model = kfin.load(tmp_path / "again.kfin")
    expected = json.loads(path.with_suffix(".json").read_text())
    for now, then in zip(kinds.results(path.stem, model), expected, strict=True):
        assert now["labels"] == then["labels"]
        if np.asarray(then["values"]).dtype.kind == "f":
            # Processors round differently, and the networks work in float32.
            # A reverse stress may search by another route, to the same distance within 0.1%.
            rtol = 1e-3 if path.stem.startswith("reverse_stress") else 1e-5
            np.testing.assert_allclose(now["values"], then["values"], rtol=rtol, atol=1e-5)
        else:
            assert now["values"] == then["values"]


def test_every_storable_class_has_its_own_name_and_a_saved_file():
    sources = "".join(path.read_text("utf-8") for path in Path(kfin.__file__).parent.rglob("*.py"))
    classes = re.findall(r"^@storable.*\n(?:@.*\n)*class (\w+)", sources, re.MULTILINE)
    saved = {name for path in TODAYS for name, _ in models_in(contents(path))}
    assert sorted(classes) == sorted(saved)
    assert [path.stem for path in TODAYS] == sorted(kinds.KINDS)


@pytest.mark.parametrize("path", TODAYS, ids=lambda path: path.stem)
def test_a_file_holds_the_declared_state_and_is_refused_without_any_part(path, tmp_path):
    kfin.load(path)  # which imports its classes
    whole = contents(path)
    with zipfile.ZipFile(path) as archive:
        arrays = {name: archive.read(name) for name in archive.namelist() if name != "model.json"}
    for name, parts in dict(models_in(whole)).items():
        kind = state.CLASSES[name]
        assert set(state.renamed(kind, parts)) == set(state.declared(kind))
        for key in list(parts):
            kept = dict(parts)
            del parts[key]
            with zipfile.ZipFile(tmp_path / "cut.kfin", "w") as archive:
                for member, content in (arrays | {"model.json": json.dumps(whole)}).items():
                    archive.writestr(member, content)
            with pytest.raises(ValueError, match="cut.kfin is damaged"):
                kfin.load(tmp_path / "cut.kfin")
            parts.clear()
            parts.update(kept)


def test_a_surrogate_needs_its_pricer_back_to_leave_its_region():
    far = first.SCENARIOS * [3, 3, 1]
    with pytest.raises(ValueError, match="pricer"):
        kfin.load(HERE / "surrogate.kfin").predict(far)
    prices = kfin.load(HERE / "surrogate.kfin", pricer=first.pricer).predict(far)
    np.testing.assert_array_equal(prices, first.pricer(far[[*first.ASSETS, "time"]].to_numpy()))


def test_a_format_1_reverse_stress_takes_its_pricer_back_and_refuses_another():
    path = HERE / "with_pricer/reverse_stress.kfin"  # of kinds.py's pricer and scenarios
    then = json.loads(path.with_suffix(".json").read_text())
    result = kfin.load(path, pricer=first.pricer).solve(then["targets"])
    np.testing.assert_allclose(result.scenarios, then["scenarios"], rtol=1e-3)
    with pytest.raises(ValueError, match="no longer gives"):
        kfin.load(path, pricer=lambda rows: 2 * first.pricer(rows))
