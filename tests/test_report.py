import csv
import html
import json
import re
from types import SimpleNamespace

import IPython
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from kfin import report as reporting
from kfin.report import Report, markdown_text
from kfin.results import number as short

AWKWARD = [
    "=SUM(A1)",
    "+X",
    "-X",
    "@X",
    "$A$",
    "<b>B</b>",
    "*C*_d_",
    "a|b",
    "`e`",
    r"\(f\)",
    "&lt;",
]


@pytest.fixture
def shown(monkeypatch):
    outputs = []
    publisher = SimpleNamespace(publish=lambda *output, **_: outputs.append(output))
    shell = SimpleNamespace(display_pub=publisher, user_ns={"size": 3, "data": "us20"})
    plt.close(plt.figure())  # pyplot would hook itself into the stand-in shell
    monkeypatch.setattr(IPython, "get_ipython", lambda: shell)
    return outputs


def test_values_are_precise_in_the_record_and_rounded_for_nbval(shown):
    Report("demo").glue(level=np.float64(123.456789), n=np.int64(7), day=pd.Timestamp("2020-01-02"))
    [(data, metadata)] = shown
    assert metadata["kfin"]["values"] == {"level": 123.45679, "n": 7, "day": "2020-01-02"}
    assert data["text/plain"] == "level = 123.5, n = 7, day = 2020-01-02"


def test_prose_has_the_runs_numbers_and_keeps_names_as_text(shown):
    Report("demo").say("**{name}** lost {loss} ({share:.0%})", name="*A*", loss=1e5, share=0.25)
    assert shown[0][0]["text/markdown"] == "**&#42;A&#42;** lost 100,000 (25%)"


def test_a_headline_run_again_keeps_its_answer(shown, monkeypatch):
    monkeypatch.setattr(Report, "_answer", Report._answer)
    Report.headline()
    Report("demo").answer("It is {n}.", n=4)
    Report.headline()
    assert [data["text/markdown"] for data, _ in shown[1:]] == ["It is 4."] * 2


@pytest.mark.parametrize(
    ("judge", "size", "title", "recorded"),
    [
        ("1", 9, "Figure 1: reproduced", "reproduced"),
        ("", 3, "Figure 1: inconclusive", None),
        ("", 4, "Figure 1", None),
    ],
    ids=["paper profile", "defaults", "own parameters"],
)
def test_only_the_paper_profile_judges(judge, size, title, recorded, shown, tmp_path, monkeypatch):
    kept = {"place": "Figure 1", "measured": "2 bp", "verdict": "inconclusive", "why": "Too few."}
    run = {"defaults": {"size": size, "data": "us20"}, "claims": [kept]}
    (tmp_path / "paper.json").write_text(json.dumps({"notebooks": {"01_demo": run}}))
    monkeypatch.setattr(reporting, "_KEPT_RESULTS", [tmp_path / "paper.json"])
    monkeypatch.setenv("KFIN_JUDGE", judge)
    Report("demo").claim("Figure 1", "1 bp", measured="3 bp", verdict="reproduced", why="Close.")
    [(data, metadata)] = shown
    assert data["text/plain"].splitlines()[0] == title
    assert metadata["kfin"].get("verdict") == recorded
    assert ("Too few." in data["text/html"]) == (size == 3)
    assert ("Close." in data["text/html"]) == bool(judge)


def test_a_thousandth_always_shows_in_the_text():
    numbers = 10 ** np.random.default_rng(0).uniform(-9, 9, 2000)
    assert all(short(number) != short(1.001 * number) for number in numbers)
    assert short(-0.0) == "0"


def test_a_table_is_rounded_on_the_page_and_not_in_its_file(shown, tmp_path, monkeypatch):
    monkeypatch.setenv("KFIN_OUT", str(tmp_path))
    Report("demo").table("p", pd.DataFrame({"p": [0.00123456789]}), 2)
    assert shown[0][0]["text/plain"].split() == ["p", "0", "0"]
    assert pd.read_csv(tmp_path / "demo/p.csv").p[0] == 0.00123456789


def test_names_stay_text_in_csv_and_numbers_stay_exact(shown, tmp_path, monkeypatch):
    monkeypatch.setenv("KFIN_OUT", str(tmp_path))
    numbers = -np.geomspace(1e-9, 1e20, len(AWKWARD))
    frame = pd.DataFrame({"=value": numbers, "Nestlé": AWKWARD}, pd.Index(AWKWARD, name="@asset"))
    Report("demo").table("names", frame)
    with (tmp_path / "demo/names.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'@asset", "'=value", "Nestlé"]
    guarded = [f"'{name}" for name in AWKWARD[:4]] + AWKWARD[4:]
    assert [row[0] for row in rows] == [row[2] for row in rows] == guarded
    assert [float(row[1]) for row in rows] == list(numbers)
    page = shown[0][0]["text/html"]
    assert "<b>" not in page and page.startswith('<div class="mathjax_ignore')


@pytest.mark.parametrize("name", [*AWKWARD, "[a](b)", "{role}`x`", "~~a~~"])
def test_names_stay_text_in_markdown(name):
    page = MarkdownIt("commonmark").enable("strikethrough").renderInline(markdown_text(name))
    inner = re.fullmatch(r'(<span class="mathjax_ignore[^>]*>)?([^<>]*)(</span>)?', page)
    assert html.unescape(inner[2]) == name
    assert "$" not in markdown_text(name) and (inner[1] or "$" not in name)


def test_figures_are_closed_and_written_only_when_asked(shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = Report("demo")
    figure, axes = plt.subplots(1, 2)
    report.figure("pair", axes)
    report.table("numbers", pd.Series([1.0]))
    assert not list(tmp_path.iterdir()) and not plt.fignum_exists(figure.number)
    monkeypatch.setenv("KFIN_OUT", "out")
    report.figure("pair", axes[0])
    assert plt.imread(tmp_path / "out/demo/pair.png").ndim == 3


def test_mistakes_are_named():
    report = Report("demo")
    with pytest.raises(ValueError, match="verdict is 'yes'"):
        report.claim("Figure 1", "", measured="", verdict="yes")
    with pytest.raises(ValueError, match="names a file"):
        report.table("a/b", pd.DataFrame())
    with pytest.raises(ValueError, match=r"errors has shape \(3,\)"):
        report.glue(errors=np.ones(3))
    with pytest.raises(ValueError, match="field 'error' with no value"):
        report.say("{error}")
