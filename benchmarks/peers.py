"""Race privrag against FAISS, Chroma and CitadelDB, through LangChain and LlamaIndex.

Each store runs alone in its own process, on 800-character chunks with metadata and precomputed
vectors, with k = 10. Every write is durable, so FAISS saves and syncs its files. Its ingest is
timed saving once at the end and after each batch of 1,000, and the faster counts. Reopening is
timed in new processes that have already imported every module the store used. Times are medians.
"""

import argparse
import importlib
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import harness, standings
from benchmarks.data import Data, K, filtered
from benchmarks.harness import ChildError, sample, timed
from benchmarks.standings import EACH_BATCH, ROWS
from benchmarks.stores import STORES, Store
from privrag import Key

QUERIES, WARM_UP, WRITES, REPEATS = 900, 20, 100, 5
Figure = dict[str, Any]


class Entrant(NamedTuple):
    framework: str
    name: str
    size: int
    folder: Path
    key: str

    def open(self, dimension: int, folder: Path | None = None) -> Store:
        kind = STORES[self.framework][self.name]
        return kind(folder or self.folder / "kept", dimension, Key.parse(self.key), self.name)

    def scratch(self, dimension: int) -> Store:
        return self.open(dimension, Path(tempfile.mkdtemp(dir=self.folder)))


def median(times: list[float], **more: Any) -> Figure:
    return {"seconds": statistics.median(times), "samples": len(times), **more}


def ingest(store: Store, data: Data, size: int, cap: float, save_each: bool = False) -> Figure:
    """Gives up early when the pace so far cannot meet the cap."""
    spent, done = 0.0, 0
    for batch in data.batches(range(size)):
        prepared = store.prepare(batch)  # held here, so that freeing it is off the clock
        spent += timed(store.add, prepared)[0]
        done += len(batch.ids)
        if save_each or done == size:
            spent += timed(store.save)[0]
        if done < size and spent > cap / 8 and spent / done * size > cap:
            return {"note": f"over {cap:.0f} s", "chunks": done, "after": spent}
    return median([spent])


def ingest_again(entrant: Entrant, data: Data, cap: float, save_each: bool = False) -> Figure:
    store = entrant.scratch(data.dimension)
    figure = ingest(store, data, entrant.size, cap, save_each)
    store.close()
    return figure


def race(entrant: Entrant, options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Build the store, and time every row but reopening."""
    data, size, cap = Data(options.data), entrant.size, options.cap
    queries = data.queries[:QUERIES].tolist()
    store = entrant.scratch(data.dimension)
    ingest(store, data, 2 * K, options.ingest_cap)  # lazy imports happen here, off the clock
    store.search(queries[0])
    store.close()
    harness.settle()

    (entrant.folder / "kept").mkdir()
    store = entrant.open(data.dimension)
    first = ingest(store, data, size, options.ingest_cap)
    yield "ingest", first
    if "note" in first:
        return

    for row, rows in (("query", range(size)), ("filter", filtered(size))):
        if row == "filter" and not store.filters:
            yield row, {"note": "cannot filter"}
        elif row in options.rows:
            search = partial(store.search, filtered=row == "filter")
            sample(search, data.queries[-WARM_UP:].tolist(), cap / 3)
            times, answers = sample(search, queries, cap)
            yield row, median(times, recall=data.recall(answers, rows))

    def add(prepared: Any) -> None:
        store.add(prepared)
        store.save()

    def delete(id: str) -> None:
        store.delete(id)
        store.save()

    if "add" in options.rows:
        singles = [store.prepare(data.batch([size + n])) for n in range(WRITES)]
        yield "add", median(sample(add, singles, cap)[0])
    if "delete" in options.rows:
        doomed = np.random.default_rng(0).permutation(size)[: min(WRITES, size // 2)]
        yield "delete", median(sample(delete, map(str, doomed), cap)[0])
    store.close()

    if "ingest" in options.rows:
        times = [first["seconds"]]
        while len(times) < REPEATS and sum(times) + times[0] < cap:
            times.append(ingest_again(entrant, data, float("inf"))["seconds"])
        yield "ingest", median(times)
        if store.saves:
            yield EACH_BATCH, ingest_again(entrant, data, 4 * cap, save_each=True)
    yield "modules", list(sys.modules)


def reopen(entrant: Entrant, modules: list[str], query: list[float]) -> Iterator[float]:
    with warnings.catch_warnings(action="ignore"):
        for module in modules:
            with suppress(ImportError):  # some modules are made at run time
                importlib.import_module(module)
    harness.settle()
    start = time.perf_counter()
    store = entrant.open(len(query))
    hits = store.search(query)
    seconds = time.perf_counter() - start
    if len(hits) != K:
        raise RuntimeError(f"the reopened store gave {len(hits)} hits")
    store.close()
    yield seconds


def figures(entrant: Entrant, options: argparse.Namespace) -> Iterator[tuple[str, Figure]]:
    patience = 2 * options.ingest_cap + 30
    modules, missing = [], set(options.rows)
    try:
        with harness.child(race, entrant, options, patience=patience) as items:
            for row, figure in items:
                if row == "modules":
                    modules = figure
                elif row in options.rows or row == EACH_BATCH:
                    missing.discard(row)
                    yield row, figure
        if not modules:
            raise ChildError("not built in time")
        if "reopen" in options.rows:
            times: list[float] = []
            for query in Data(options.data).queries[: options.reopens].tolist():
                with harness.child(reopen, entrant, modules, query, patience=patience) as items:
                    times += items
                if sum(times) > options.cap:
                    break
            yield "reopen", median(times)
    except ChildError as error:
        yield from ((row, {"note": str(error)}) for row in missing)


def main() -> None:
    parser = harness.parser("peers", __doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    harness.choose(parser, "--frameworks", STORES)
    harness.choose(parser, "--stores", STORES["langchain"])
    harness.choose(parser, "--rows", ROWS)
    parser.add_argument("--cap", type=float, default=3, help="seconds of samples for a row")
    parser.add_argument("--ingest-cap", type=float, default=240, help="seconds to build a store")
    parser.add_argument("--reopens", type=int, default=5, help="new processes for that row")
    parser.add_argument("--chart", type=Path, help="draw the results to this .svg or .png")
    parser.add_argument("--report", action="store_true", help="time nothing; show what is saved")
    options = parser.parse_args()
    if options.report:
        vectors, saved = standings.load(options.out)
    else:
        with harness.workspace(options) as (work, results):
            for size in options.sizes:
                for framework in options.frameworks:
                    for name in (name for name in STORES[framework] if name in options.stores):
                        harness.progress(f"{framework}, {size:,} chunks: {name}")
                        folder = Path(tempfile.mkdtemp(dir=work))
                        entrant = Entrant(framework, name, size, folder, Key.generate().export())
                        for row, figure in figures(entrant, options):
                            results.put(f"{framework}/{size}/{row}/{name}", figure)
                        shutil.rmtree(folder)
        vectors, saved = results.vectors, results.figures
    standings.print_tables(saved, vectors)
    if options.chart:
        standings.draw(saved, options.chart)


if __name__ == "__main__":
    main()
