"""The parts of the book that come from results and source code, never from typing.

A page asks for one with a line such as ``<!-- generated: scorecard -->``.
"""

import importlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import nbformat

import kfin
from kfin.report import COLOURS, VERDICTS, markdown_text
from kfin.runner.findings import HEADING

PACKAGE = Path(kfin.__file__).parent
FAMILY = re.compile(r"(.+): (median|worst) speed-up")  # as the benchmarks' harness names them


def section_label(notebook: str, heading: str) -> str:
    """The name under which other pages link to a section of a notebook."""
    return "-".join(["section", *re.findall(r"[a-z0-9]+", f"{notebook} {heading}".lower())])


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


class Generated:
    """One method per part, for a book whose sources are in `source`."""

    def __init__(self, source: Path) -> None:
        self.results = source / "results"
        paper = self.results / "paper.json"
        self.runs = json.loads(paper.read_bytes())["notebooks"] if paper.exists() else {}
        kept = sorted(self.results.glob("benchmarks/*.json"))
        self.groups = {path.stem: json.loads(path.read_bytes()) for path in kept}
        self.targets = [target for group in self.groups.values() for target in group["targets"]]
        self.headings = {
            path.stem: [
                heading
                for cell in nbformat.read(path, as_version=4).cells
                if cell.cell_type == "markdown"
                for heading in filter(None, HEADING.findall(cell.source))
            ]
            for path in source.glob("*.ipynb")
        }

    def verdict_counts(self) -> str:
        counts = Counter(claim["verdict"] for run in self.runs.values() for claim in run["claims"])
        if not counts:
            return "No results have been kept yet: run `make results`."
        parts = [f"**{counts[v]}** {name.lower()}" for v, name in VERDICTS.items() if counts[v]]
        return f"Of {counts.total()} figures and claims: {', '.join(reversed(parts))}."

    def failures(self) -> str:
        """Every claim that did not hold as its paper states it, the worst verdict first."""
        return "\n".join(
            f"- {_badge(verdict)} {self._place(name, claim)}, in {self._title(name)}: "
            f"{markdown_text(claim['statement'])} *Measured:* {_sentence(claim['measured'])}"
            for verdict in list(VERDICTS)[:-1]
            for name, run in self.runs.items()
            for claim in run["claims"]
            if claim["verdict"] == verdict
        )

    def findings(self) -> str:
        return "\n".join(
            f"- [{_sentence(finding['title'])}]({self._link(name, finding['heading'])}) "
            + markdown_text(finding["text"])
            for name, run in self.runs.items()
            for finding in run["findings"]
        )

    def scorecard(self) -> str:
        parts = []
        for name, run in self.runs.items():
            rows = [
                [
                    self._place(name, claim),
                    markdown_text(claim["statement"]),
                    _sentence(claim["measured"]),
                    f"{_badge(claim['verdict'])} {markdown_text(claim['why'])}",
                ]
                for claim in run["claims"]
            ]
            data = ", ".join(dict.fromkeys(markdown_text(panel["name"]) for panel in run["data"]))
            parts += [
                f"## {self.headings[name][0]}",
                f"Measured on {data}, with seed {run['seed']}.",
                "::::{container} scorecard",
                table(["Place", "The paper", "Measured", "Verdict"], rows),
                "::::",
            ]
        return "\n\n".join(parts)

    def key_figures(self) -> str:
        return "\n\n".join(
            f"### [{self.headings[name][0]}]({name}.ipynb)\n\n"
            f"![{markdown_text(run['key_figure']['description'])}](results/figures/{name}.png)"
            for name, run in self.runs.items()
            if run["key_figure"]
        )

    def benchmarks(self) -> str:
        groups, targets = self.groups, self.targets
        if not groups:
            return "No figures have been kept yet: run `make bench`."
        machines = " and on ".join(dict.fromkeys(group["hardware"] for group in groups.values()))
        met = sum(target["met"] for target in targets)
        parts = [f"{met} of {len(targets)} goals are met. Measured on {machines}."]
        parts += ["## Speed at a glance", self.speed_ups()]
        for name, group in groups.items():
            parts += [f"## {name.replace('_', ' ').capitalize()}", f"`make bench ONLY={name}`"]
            if others := [t for t in group["targets"] if not FAMILY.fullmatch(t["what"])]:
                header = ["What", "Measured", "Goal", "Met", "Note"]
                parts.append(table(header, map(_target_row, others)))
            if group["timings"]:
                header = ["Call and size", "Time", "Peak MB", "Speed-up over the fastest peer"]
                rows = table(header, map(_timing_row, group["timings"]))
                parts.append(f"::::{{dropdown}} Every case timed\n\n{rows}\n\n::::")
        return "\n\n".join(parts)

    def families(self) -> dict[str, dict[str, Any]]:
        """For each call that was timed on a family of cases, its "median" and "worst" targets."""
        found: dict[str, dict[str, Any]] = {}
        for target in self.targets:
            if match := FAMILY.fullmatch(target["what"]):
                found.setdefault(match[1], {})[match[2]] = target
        return found

    def speed_ups(self) -> str:
        def against_goal(target: dict[str, Any]) -> str:
            shown = f"{target['measured']:.3g}×"
            return f"{shown if target['met'] else f'**{shown}**'}\u00a0({target['goal']:g})"

        rows = [
            [
                markdown_text(call),
                *(against_goal(one[part]) for part in ("median", "worst")),
                markdown_text(f"{one['median']['note']}. The worst: {one['worst']['note']}"),
            ]
            for call, one in self.families().items()
        ]
        legend = "Times as fast as the fastest peer. Goals are in brackets, and misses in bold."
        return f"{legend}\n\n{table(['Call', 'Median', 'Worst', 'Cases'], rows)}"

    def limits(self) -> str:
        return table(["What", "At most", "Constant"], _limits())

    def _title(self, notebook: str) -> str:
        return f"*{self.headings[notebook][0]}*"

    def _place(self, notebook: str, claim: dict[str, str]) -> str:
        return f"[{markdown_text(claim['place'])}]({self._link(notebook, claim['heading'])})"

    def _link(self, notebook: str, heading: str) -> str:
        # Results kept before a heading was reworded still lead to the chapter.
        known = heading in self.headings[notebook]
        return f"#{section_label(notebook, heading)}" if known else f"{notebook}.ipynb"


def _sentence(text: str) -> str:
    first = text[0].upper() if text.split()[0].isascii() and text.split()[0].islower() else text[0]
    return markdown_text(f"{first}{text[1:].removesuffix('.')}.")


def _badge(verdict: str) -> str:
    return f'<span class="verdict" style="--colour:{COLOURS[verdict]}">{VERDICTS[verdict]}</span>'


def _target_row(target: dict[str, Any]) -> list[str]:
    goal = f"{'≤' if target['relation'] == '<=' else '≥'}\u00a0{target['goal']:g}"
    met = "yes" if target["met"] else "**no**"
    what, note = markdown_text(target["what"]), markdown_text(target["note"])
    return [what, f"{target['measured']:.4g}", goal, met, note]


def _timing_row(timing: dict[str, Any]) -> list[str]:
    seconds, peer_seconds = timing["seconds"], timing["peer_seconds"]
    call = f"{markdown_text(timing['call'])}: {markdown_text(timing['size'])}"
    call = re.sub(r"(?<=[a-z)])(?=[.(][a-z'])", "<wbr>", call)  # long names may wrap
    peer = ""
    if peer_seconds is not None:
        speed_up = f"**{_three_digits(peer_seconds / seconds)}×**"
        peer = f"{speed_up} {markdown_text(timing['peer'])}, {_duration(peer_seconds)}"
    return [call, _duration(seconds), f"{timing['peak_mb']:,.0f}", peer]


def _three_digits(number: float) -> str:
    return f"{number:.3g}" if number < 999.5 else f"{number:,.0f}"


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{_three_digits(seconds * scale)}\u00a0{unit}"


def _limits() -> Iterator[list[str]]:
    """A row for each ``MAX_`` constant, described by the comment on its line."""
    for path in sorted(PACKAGE.rglob("*.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        pattern = r"^(MAX_\w+) *[=:][^#\n]*(?:# *(.*))?$"
        for name, comment in re.findall(pattern, path.read_text(encoding="utf-8"), re.MULTILINE):
            what = comment or name.removeprefix("MAX_").replace("_", " ").lower()
            value = getattr(importlib.import_module(module), name)
            constant = f"`{name}` in `{module}`"
            yield [markdown_text(what[0].upper() + what[1:]), f"{value:,}", constant]
