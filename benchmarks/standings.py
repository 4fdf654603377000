"""The tables and the chart of `benchmarks.peers`, made from its saved figures."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.harness import duration, print_table
from benchmarks.stores import SCHEMES

ROWS = {
    "query": "Query",
    "filter": "Query, filter keeps 10%",
    "add": "Add one chunk",
    "delete": "Delete one chunk",
    "ingest": "Ingest",
    "reopen": "Reopen to first result",
}
EACH_BATCH = "ingest-saving-each-batch"
FRAMEWORKS = {"langchain": "LangChain", "llamaindex": "LlamaIndex"}
LOOKS = {
    "records": ("privrag records", "#0b5394"),
    "chain": ("privrag chain", "#6fa8dc"),
    "faiss": ("FAISS", "#e69f00"),
    "chroma": ("Chroma", "#cc79a7"),
    "citadel": ("CitadelDB", "#8c8c8c"),
}
TARGETS: dict[int, dict[str, float]] = {
    10_000: dict(zip(ROWS, (4, 5, 5, 2, 1.5, 2), strict=True)),
    100_000: dict(zip(ROWS, (3, 10, 5, 2, 2, 1), strict=True)),
}
"""The best peer's time over ours, through LangChain."""
AHEAD: dict[str, float] = dict.fromkeys(ROWS, 1)
"""The same through LlamaIndex, at any size."""

Row = dict[str, dict[str, Any]]


def load(path: Path) -> tuple[str, dict[str, Any]]:
    if not path.exists():
        sys.exit(f"nothing is saved in {path}")
    saved = json.loads(path.read_text())
    return saved["vectors"], saved["figures"]


def _races(figures: dict[str, Any]) -> dict[tuple[str, int], dict[str, Row]]:
    """By framework and size, then row, then store. Ingest takes the faster way of saving."""
    races: dict[tuple[str, int], dict[str, Row]] = defaultdict(lambda: defaultdict(dict))
    for key, figure in figures.items():
        framework, size, row, store = key.split("/")
        races[framework, int(size)][row][store] = figure
    for rows in races.values():
        for store, each in rows.get(EACH_BATCH, {}).items():
            once = rows["ingest"][store]
            rows["once"][store] = once
            rows["ingest"][store] = min(once, each, key=lambda f: f.get("seconds", float("inf")))
    return dict(sorted(races.items()))


def _cell(figure: dict[str, Any] | None) -> str:
    if figure is None or "seconds" not in figure:
        return figure["note"] if figure else ""
    recall = f" ({figure['recall']:.4f})" if "recall" in figure else ""
    return duration(figure["seconds"]) + recall


def _verdict(row: Row, target: float | None, only: str | None = None) -> list[str]:
    """The best peer's time over each scheme's, and whether the slower scheme meets the target."""
    times = {store: figure["seconds"] for store, figure in row.items() if "seconds" in figure}
    peers = [t for store, t in times.items() if store not in SCHEMES and only in (None, store)]
    ratios = [min(peers) / times[scheme] for scheme in SCHEMES if peers and scheme in times]
    met = f"{target}x: {'met' if min(ratios) >= target else 'missed'}" if ratios and target else ""
    return [" / ".join(f"{ratio:.2f}x" for ratio in ratios), met]


def print_tables(figures: dict[str, Any], vectors: str) -> None:
    for (framework, size), rows in _races(figures).items():
        stores = [store for store in LOOKS if any(store in row for row in rows.values())]
        targets = TARGETS.get(size, {}) if framework == "langchain" else AHEAD
        lines = [
            [
                label,
                *(_cell(rows[row].get(s)) for s in stores),
                *_verdict(rows[row], targets.get(row)),
            ]
            for row, label in ROWS.items()
            if row in rows
        ]
        if (framework, size) == ("langchain", 100_000) and "reopen" in rows:
            verdict = _verdict(rows["reopen"], 2, only="faiss")
            lines.append(["Reopen, against FAISS alone", *[""] * len(stores), *verdict])
        print_table(
            f"{FRAMEWORKS[framework]}, {size:,} chunks, {vectors} vectors (recall@10 in brackets)",
            ["", *(LOOKS[store][0] for store in stores), "Best peer / privrag", "Target"],
            lines,
        )
        for store, each in rows.get(EACH_BATCH, {}).items():
            print(
                f"\n{LOOKS[store][0]} ingest: {_cell(rows['once'][store])} saving once at the end,"
                f" {_cell(each)} saving after each batch."
            )


def draw(figures: dict[str, Any], path: Path) -> None:
    """A panel for each framework and size. Times span decades, so they are dots on a log axis."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, NullLocator

    races = _races(figures)
    frameworks, sizes = (sorted({race[part] for race in races}) for part in (0, 1))
    chart = Figure((1.6 + 4.4 * len(sizes), 0.6 + 3.2 * len(frameworks)), layout="constrained")
    panels = chart.subplots(len(frameworks), len(sizes), sharex=True, sharey=True, squeeze=False)
    legend = {}
    for (framework, size), rows in races.items():
        panel = panels[frameworks.index(framework), sizes.index(size)]
        for place, (store, (label, colour)) in enumerate(LOOKS.items()):
            for y, row in enumerate(ROWS):
                if seconds := rows.get(row, {}).get(store, {}).get("seconds"):
                    marker = "D" if store in SCHEMES else "o"
                    (legend[label],) = panel.plot(
                        seconds, y + (place - 2) * 0.15, marker, color=colour, markersize=6
                    )
        for y in range(0, len(ROWS), 2):
            panel.axhspan(y - 0.5, y + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
        panel.set(xscale="log", ylim=(len(ROWS) - 0.5, -0.5))
        panel.set_title(f"{FRAMEWORKS[framework]}, {size:,} chunks")
        panel.set_yticks(range(len(ROWS)), ROWS.values())
        panel.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: duration(seconds)))
        panel.xaxis.set_minor_locator(NullLocator())
        panel.tick_params(labelbottom=True, labelsize=9, length=0)
        panel.grid(axis="x", color="#dddddd")
        panel.spines[:].set_visible(False)
    chart.supxlabel("Median time, log scale: further left is faster", fontsize=10)
    chart.legend(legend.values(), legend, loc="outside upper center", ncols=5, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "privrag", "svg.fonttype": "none"}):
        chart.savefig(path, dpi=130, metadata={"Date": None})
