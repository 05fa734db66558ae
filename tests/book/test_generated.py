import importlib
import json
import re
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from kfin.checks import MAX_RESULT_VALUES
from kfin.runner import RunError

BOOK = Path(__file__).parents[2] / "book"
CLAIM = {"place": "Figure 1", "statement": "a | b costs $1", "measured": "3 bp", "why": "So."}


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BOOK)
    return importlib.import_module


@pytest.fixture
def notebook(tmp_path):
    cells = [
        new_markdown_cell(
            "# Demo\n\n[Text](../book/api.md).\n## The $x$ test\n\n```bash\n# a comment\n```"
        ),
        new_code_cell("seed: int = 0", metadata={"tags": ["parameters"]}),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "01_demo.ipynb")
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/01_demo.yaml").write_text("seed: 7")
    return tmp_path / "01_demo.ipynb"


def write_run(folder, seed):
    claims = [
        {**CLAIM, "verdict": "corrected", "heading": "The $x$ test"},
        {**CLAIM, "verdict": "not reproduced", "heading": "Since reworded"},
    ]
    run = {"parameters": {"seed": seed}, "seed": seed, "data": [{"name": "tech3"}]}
    run |= {"claims": claims, "key_figure": {"file": "best.png", "description": "Best"}}
    results = {"notebooks": {"01_demo": run}, "timings": {"01_demo": {}}}
    (folder / "results.json").write_text(json.dumps(results))
    (folder / "best.png").write_bytes(b"image")


def test_the_scorecard_links_each_kept_claim_to_its_section(script, notebook, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    write_run(tmp_path, seed=7)
    script("keep_results").keep(tmp_path, [notebook], source / "results")
    script("build").add_chapter(notebook, source)
    generated = script("generated").Generated(source)

    first, second = [line for line in generated.scorecard().splitlines() if "Figure 1" in line]
    label = re.search(r"\]\(#(.+?)\)", first)[1]
    prose = nbformat.read(source / "01_demo.ipynb", 4).cells[0].source
    assert f"({label})=\n## The $x$ test" in prose and "```bash\n# a comment" in prose
    assert "[Text](api.md)" in prose
    assert first.count("|") == 5 and "$" not in first and "with a correction" in first
    assert "(01_demo.ipynb)" in second
    assert "**1** reproduced with a correction, **1** not reproduced" in generated.verdict_counts()
    worst, _ = generated.failures().splitlines()
    assert "Not reproduced" in worst and "[Figure 1](01_demo.ipynb)" in worst
    figure = re.search(r"!\[Best\]\((.+)\)", generated.key_figures())[1]
    assert (source / figure).read_bytes() == b"image"


def test_only_the_paper_profile_as_it_stands_is_kept(script, notebook, tmp_path):
    write_run(tmp_path, seed=8)
    with pytest.raises(RunError, match="no run of 01_demo.ipynb under the paper profile"):
        script("keep_results").keep(tmp_path, [notebook], tmp_path / "kept")


def test_benchmarks_show_misses_and_slow_downs(script, tmp_path):
    target = {"what": "Error", "measured": 0.3, "relation": "<=", "goal": 0.1, "met": False}
    timing = {"call": "fit", "size": "9", "seconds": 0.002, "peak_mb": 1, "peer_seconds": 5e-4}
    group = {"targets": [{**target, "note": ""}], "timings": [{**timing, "peer": "SciPy"}]}
    (tmp_path / "results/benchmarks").mkdir(parents=True)
    (tmp_path / "results/benchmarks/a.json").write_text(json.dumps({"hardware": "x", **group}))
    text = script("generated").Generated(tmp_path).benchmarks().replace("\u00a0", " ")
    assert "0 of 1 goals" in text and "| Error | 0.3 | ≤ 0.1 | **no** |" in text
    assert "| fit: 9 | 2 ms | 1 | **0.25×** SciPy, 500 µs |" in text


def test_a_familys_median_and_worst_share_a_row(script, tmp_path):
    ends = [("median", 2.5, True, "9 cases"), ("worst", 0.5, False, "3 rows")]
    targets = [
        {"what": f"fit: {end} speed-up", "measured": ratio, "goal": 2, "met": met, "note": note}
        for end, ratio, met, note in ends
    ]
    (tmp_path / "results/benchmarks").mkdir(parents=True)
    (tmp_path / "results/benchmarks/a.json").write_text(json.dumps({"targets": targets}))
    text = script("generated").Generated(tmp_path).speed_ups().replace("\u00a0", " ")
    assert "| fit | 2.5× (2) | **0.5×** (2) | 9 cases. The worst: 3 rows |" in text


def test_limits_come_from_the_constants(script, tmp_path):
    row = f"| {MAX_RESULT_VALUES:,} | `MAX_RESULT_VALUES` in `kfin.checks` |"
    assert row in script("generated").Generated(tmp_path).limits()
