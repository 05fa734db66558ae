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

HERE = Path(__file__).parent
kinds = SimpleNamespace(**runpy.run_path(str(HERE / "kinds.py")))


def test_every_model_gives_identical_results_in_a_new_process(tmp_path):
    expected = {}
    for name, (fit, _) in kinds.KINDS.items():
        kfin.save(model := fit(), tmp_path / f"{name}.kfin")
        expected[name] = kinds.results(name, model)
    code = "import json, sys, kinds; print(json.dumps(kinds.saved_results(sys.argv[1])))"
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=HERE)
    np.testing.assert_equal(json.loads(output), expected)


@pytest.mark.parametrize("name", kinds.KINDS)
def test_files_saved_earlier_give_the_results_that_they_gave_then(name):
    answers = kinds.results(name, kfin.load(HERE / f"{name}.kfin"))
    expected = json.loads((HERE / f"{name}.json").read_text())
    for now, then in zip(answers, expected, strict=True):
        assert now["labels"] == then["labels"]
        if np.asarray(then["values"]).dtype.kind == "f":
            # Processors round differently, and the networks work in float32.
            np.testing.assert_allclose(now["values"], then["values"], rtol=1e-5, atol=1e-5)
        else:
            assert now["values"] == then["values"]


def test_every_storable_class_has_its_own_name_and_a_saved_file():
    sources = "".join(path.read_text("utf-8") for path in Path(kfin.__file__).parent.rglob("*.py"))
    classes = re.findall(r"^@storable.*\n(?:@.*\n)*class (\w+)", sources, re.MULTILINE)
    saved = set()
    for path in HERE.glob("*.kfin"):
        with zipfile.ZipFile(path) as archive:
            saved.update(re.findall(r'\["object", "(\w+)"', archive.read("model.json").decode()))
    assert sorted(classes) == sorted(saved)


def test_a_surrogate_needs_its_pricer_back_to_leave_its_region():
    far = kinds.SCENARIOS * [3, 3, 1]
    with pytest.raises(ValueError, match="pricer"):
        kfin.load(HERE / "surrogate.kfin").predict(far)
    prices = kfin.load(HERE / "surrogate.kfin", pricer=kinds.pricer).predict(far)
    np.testing.assert_array_equal(prices, kinds.pricer(far[[*kinds.ASSETS, "time"]].to_numpy()))
