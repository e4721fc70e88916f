"""The results as Markdown tables and as a chart."""

from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.engines import ENGINES
from benchmarks.measure import Figures
from benchmarks.workloads import MAIN

Results = dict[str, Any]
"""What `results.json` holds: `runs[threads][case][engine]` and `compiles[model][engine]`."""
Row = dict[str, Figures]

_COLOURS = {
    "tensmith": "#d9480f",
    "tensmith-f32": "#f2a483",
    "onnxruntime": "#4c78a8",
    "onnxruntime-int8": "#2a4a6e",
    "openvino": "#72b7b2",
    "iree": "#aaa",
}
_MISSING = "-"


def speedup(row: Row, peers: Iterable[str]) -> float | None:
    """Tensmith's speed over the fastest of `peers`. A wrong answer of ours has no speed."""
    times = [row[peer]["ms"] for peer in peers if "ms" in row.get(peer, {})]
    ours = row.get("tensmith", {})
    return min(times) / ours["ms"] if times and ours.get("correct") else None


def markdown(results: Results) -> str:
    engines = list(results["versions"])
    versions = ", ".join(f"{ENGINES[e].title} {v}" for e, v in results["versions"].items())
    sections = [f"{results['machine']}. {versions}. Precision: {results['precision']}."]
    for threads, rows in results["runs"].items():
        sections += [f"## Threads: {threads}", "Time of a call, in ms:", _times(rows, engines)]
        for caption, key, spec in (
            ("From load to the first result, in ms", "first_result_ms", ".0f"),
            ("Peak resident memory, in MB", "peak_mb", ".0f"),
            ("Relative L2 error", "error", ".2e"),
        ):
            sections += [f"{caption}:", _figures(rows, engines, key, spec)]
    if compilers := list(next(iter(results["compiles"].values()), {})):
        sections += ["## Compiling", "Time, in s:"]
        sections.append(_figures(results["compiles"], compilers, "seconds", ".1f"))
        sections.append("Peak resident memory, in MB:")
        sections.append(_figures(results["compiles"], compilers, "peak_mb", ".0f"))
    if faults := _faults(results):
        sections += ["## Failures", "\n".join(faults)]
    return "\n\n".join(sections) + "\n"


def _times(rows: dict[str, Row], engines: list[str]) -> str:
    peers = [engine for engine in engines if engine != "tensmith"] if "tensmith" in engines else []
    rivals = {f"Speed over {ENGINES[peer].title}": [peer] for peer in peers}
    if len(others := [peer for peer in peers if ENGINES[peer].distribution != "tensmith"]) > 1:
        rivals["Speed over the fastest"] = others
    ratios = {
        case: [speedup(row, group) for group in rivals.values()] for case, row in rows.items()
    }
    lines = [
        [case, *(_milliseconds(row[engine]) for engine in engines), *map(_ratio, ratios[case])]
        for case, row in rows.items()
    ]
    main = [ratios[case] for case in MAIN if case in ratios]
    if len(main) > 1 and rivals:
        means = [None if None in each else geometric_mean(each) for each in zip(*main, strict=True)]
        label = f"**Geometric mean of these {len(main)}**"
        lines.insert(len(main), [label, *[""] * len(engines), *map(_ratio, means)])
    return _table(["Model", *(ENGINES[engine].title for engine in engines), *rivals], lines)


def _milliseconds(figures: Figures) -> str:
    if "failure" in figures:
        return "failed"
    text = f"{figures['ms']:#.3g}" if figures["ms"] < 99 else f"{figures['ms']:.0f}"
    return text if figures["correct"] else f"{text} (over tolerance)"


def _ratio(ratio: float | None) -> str:
    return _MISSING if ratio is None else f"{ratio:.2f}×"


def _figures(rows: dict[str, Row], engines: list[str], key: str, spec: str) -> str:
    lines = [
        [name, *(format(row[e][key], spec) if key in row[e] else _MISSING for e in engines)]
        for name, row in rows.items()
    ]
    return _table(["Model", *(ENGINES[engine].title for engine in engines)], lines)


def _table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))


def _faults(results: Results) -> list[str]:
    faults = (
        f"- {ENGINES[engine].title} on {case}: `{figures['failure'].replace('`', '')}`"
        for rows in results["runs"].values()
        for case, row in rows.items()
        for engine, figures in row.items()
        if "failure" in figures
    )
    return list(dict.fromkeys(faults))


def chart(results: Results, path: Path) -> None:
    """Bars of speed, for the largest thread count. Each case's fastest engine has length one."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    engines, threads = list(results["versions"]), max(results["runs"], key=int)
    rows = results["runs"][threads]
    height = 0.8 / len(engines)
    figure = Figure(figsize=(8, 1.2 + 0.19 * len(rows) * (len(engines) + 1)), layout="constrained")
    axes = figure.subplots()
    for n, engine in enumerate(engines):
        speeds = [
            min(f["ms"] for f in row.values() if "ms" in f) / row[engine]["ms"]
            if "ms" in row[engine]
            else 0
            for row in rows.values()
        ]
        places = [case - 0.4 + (n + 0.5) * height for case in range(len(rows))]
        bars = axes.barh(
            places, speeds, height, color=_COLOURS[engine], label=ENGINES[engine].title
        )
        labels = [_milliseconds(row[engine]) for row in rows.values()]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlim=(0, 1.1), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(f"Speed relative to the fastest, labelled with ms a call (threads: {threads})")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(engines), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensmith"}):
        figure.savefig(path, metadata={"Date": None})
