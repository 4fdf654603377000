"""Time privrag alone on what the race leaves out: memory, disk, reads after writes, and size.

Calls go to the core's API on SQLite, except the async ones, which go through LangChain.
Each section runs in its own process, on a vault of its own. Times are medians unless named.
"""

import argparse
import asyncio
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks import harness
from benchmarks.data import FILTER, Batch, Data, K, filtered
from benchmarks.harness import duration, sample, timed
from benchmarks.stores import SCHEMES, precomputed
from privrag import Hit, Key, KnowledgeBase, Vault

WARM_UP, WRITES = 30, 40
Figures = Iterator[tuple[str, float, str]]
"""Label, value and unit."""
Search = Callable[[int], list[Hit]]
UNITS: dict[str, Callable[[float], str]] = {
    "s": duration,
    "bytes": lambda value: f"{value / 2**20:,.1f} MiB",
    "ratio": "{:.2f}x".format,
    "recall": "{:.4f}".format,
    "per s": "{:,.0f} /s".format,
}


class Site(NamedTuple):
    """A knowledge base of one vault, which any process can open."""

    path: Path
    key: str
    size: int
    options: argparse.Namespace

    def open(self) -> tuple[KnowledgeBase, Vault]:
        key = Key.parse(self.key)
        if self.path.exists():
            kb = KnowledgeBase.open(self.path, key)
            return kb, kb.unlock("user", key)
        kb = KnowledgeBase.create(self.path, key)
        return kb, kb.create_vault("user", key, self.options.scheme)

    def build(self, width: int = 1) -> tuple[KnowledgeBase, Vault, Data]:
        data, (kb, vault) = Data(self.options.data, width), self.open()
        fill(vault, data, range(self.size))
        harness.settle()
        return kb, vault, data


def fill(vault: Vault, data: Data, rows: range) -> tuple[float, int]:
    """The seconds spent adding, and the raw bytes added."""
    added = [(timed(vault.add, *batch)[0], batch.nbytes) for batch in data.batches(rows)]
    return sum(seconds for seconds, _ in added), sum(nbytes for _, nbytes in added)


def searches(vault: Vault, data: Data) -> dict[str, Search]:
    """Each takes the number of a query."""
    queries, questions = data.queries, data.questions
    return {
        "Query": lambda n: vault.search(queries[n], K),
        "Filtered query": lambda n: vault.search(queries[n], K, FILTER),
        "Hybrid query": lambda n: vault.search_hybrid(questions[n], queries[n], K),
    }


def measure(search: Search, data: Data, cap: float) -> tuple[list[float], list[list[str]]]:
    """Warm up, then give the time and the ids of each query."""
    count = len(data.queries)
    sample(search, range(count - 1, count - 1 - min(WARM_UP, count), -1), 5 * cap)
    return sample(lambda n: [hit.id for hit in search(n)], range(count), cap)


def vector_rows(site: Site, vault: Vault, data: Data, size: int) -> Figures:
    kinds = searches(vault, data)
    for label, rows in (("Query", range(size)), ("Filtered query", filtered(size))):
        times, answers = measure(kinds[label], data, site.options.cap)
        yield label, median(times), "s"
        yield f"{label}, p99", float(np.percentile(times, 99)), "s"
        yield f"{label}, recall@10", data.recall(answers, rows), "recall"


def _use(vault: Vault, queries: Any) -> None:
    for query in queries:
        vault.search(query, K)
        vault.search(query, K, FILTER)
    vault.get(["0"])


def _baseline(queries: Any, tiny: Batch) -> int:
    """The resident size once the libraries' code is paged in."""
    key = Key.generate()
    with KnowledgeBase.create(":memory:", key) as kb:
        kb.public.add(*tiny)
        _use(kb.create_vault("user", key), queries)
    return harness.baseline_rss()


def _resident(site: Site, queries: Any, tiny: Batch) -> Iterator[tuple[float, float, int]]:
    """The time and user CPU time to the first result, and the memory of the vault in use."""
    before, cpu, start = _baseline(queries, tiny), os.times().user, time.perf_counter()
    _, vault = site.open()
    vault.search(queries[0], K)
    seconds, cpu = time.perf_counter() - start, os.times().user - cpu
    _use(vault, queries)
    yield seconds, cpu, harness.rss() - before


def _written(site: Site, queries: Any, batches: list[Batch]) -> Iterator[tuple[list[float], int]]:
    """The time of each add, and the memory of the vault two seconds after the last."""
    before = _baseline(queries, batches[0])
    kb, vault = site.open()
    with kb:
        _use(vault, queries)
        times = [timed(vault.add, *batch)[0] for batch in batches]
        time.sleep(2)
        resident = harness.rss() - before
    yield times, resident


def footprint(site: Site, data: Data, raw: int, state: str = "") -> Figures:
    """The knowledge base must be closed, so that its file is all there is."""
    ((seconds, cpu, resident),) = harness.isolated(
        _resident, site, data.queries[:WARM_UP], data.batch(range(K))
    )
    with closing(sqlite3.connect(site.path)) as database:
        (pages,) = database.execute(
            "SELECT sum(length(vectors) + length(texts)) FROM privrag_pages"
        ).fetchone()
    yield f"{state}Reopen to first result", seconds, "s"
    if not state:
        yield "Reopen, CPU time outside the kernel", cpu, "s"
    yield f"{state}Raw data", raw, "bytes"
    yield f"{state}Memory over raw (at most 1.5x)", resident / raw, "ratio"
    yield f"{state}Pages over raw (at most 1.25x)", pages / raw, "ratio"
    yield f"{state}File over raw", site.path.stat().st_size / raw, "ratio"


def space(site: Site) -> Figures:
    """Memory and disk"""
    data, (kb, vault) = Data(site.options.data), site.open()
    with kb:
        raw = fill(vault, data, range(site.size))[1]
    yield from footprint(site, data, raw, "Fresh: ")

    size, queries = site.size + site.options.adds, data.queries[:WARM_UP]
    singles = [data.batch([row]) for row in range(site.size, size)]
    ((times, resident),) = harness.isolated(_written, site, queries, singles)
    raw += sum(batch.nbytes for batch in singles)
    state = f"After {len(times):,} single adds: "
    yield f"{state}One add", median(times), "s"
    yield f"{state}One add, p99", float(np.percentile(times, 99)), "s"
    yield f"{state}The writer's memory over raw (at most 1.5x)", resident / raw, "ratio"
    yield from footprint(site, data, raw, state)

    half, replacements = np.random.default_rng(0).permutation(size)[: size // 2], []
    for old, new in zip(data.batches(half), data.batches(half + size), strict=True):
        replacements.append(new._replace(ids=old.ids))
        raw += replacements[-1].nbytes - old.nbytes
    ((times, resident),) = harness.isolated(_written, site, queries, replacements)
    state = "After a random half is replaced: "
    yield f"{state}The replacing", sum(times), "s"
    yield f"{state}The writer's memory over raw (at most 1.5x)", resident / raw, "ratio"
    yield from footprint(site, data, raw, state)


def _writes(vault: Vault, data: Data, size: int) -> Iterator[None]:
    """Each step adds one chunk or deletes one, in turn."""
    for step, row in enumerate(np.random.default_rng(size).permutation(vault.count())):
        if step % 2:
            vault.delete([str(row)])
        else:
            vault.add(*data.batch([size + step]))
        yield


def _write_on_request(site: Site, pipe: Connection) -> Iterator[None]:
    kb, vault = site.open()
    writes = _writes(vault, Data(site.options.data), 2 * site.size)
    with kb:
        while pipe.recv():
            yield next(writes)


def after_write(site: Site) -> Figures:
    """The first query after one add or delete"""
    _, vault, data = site.build()
    own = _writes(vault, data, site.size)
    theirs, ours = harness.SPAWN.Pipe(duplex=False)
    with harness.child(_write_on_request, site, theirs) as done:

        def write_elsewhere() -> None:
            ours.send(True)
            next(done)

        writers: dict[str, Callable[[], None]] = {
            "this process": partial(next, own),
            "another process": write_elsewhere,
        }
        for label, search in searches(vault, data).items():
            yield f"{label}, no write", median(measure(search, data, site.options.cap / 3)[0]), "s"
            for where, write in writers.items():
                times = []
                for number in range(min(WRITES, site.size // 4, len(data.queries))):
                    write()
                    times.append(timed(search, number)[0])
                yield f"{label} after a write in {where}", median(times), "s"
                yield f"{label} after a write in {where}, worst", max(times), "s"


def search(site: Site) -> Figures:
    """Kinds of search"""
    _, vault, data = site.build()
    queries, kinds = data.queries, searches(vault, data)
    yield "First query after the ingest", timed(kinds["Query"], 0)[0], "s"
    yield "Slowest of the next 30", max(sample(kinds["Query"], range(WARM_UP), 60)[0]), "s"
    yield "First filtered query", timed(kinds["Filtered query"], 0)[0], "s"
    yield from vector_rows(site, vault, data, site.size)
    yield "First hybrid query", timed(kinds["Hybrid query"], 0)[0], "s"
    others: dict[str, Search] = {
        "Hybrid query": kinds["Hybrid query"],
        "Keyword query": lambda n: vault.search_keywords(data.questions[n], K),
        "MMR, 10 of 40": lambda n: vault.search_mmr(queries[n], K, fetch_k=40),
        "Exact query": lambda n: vault.search(queries[n], K, exact=True),
    }
    for label, call in others.items():
        yield label, median(measure(call, data, site.options.cap / 2)[0]), "s"


def concurrent(site: Site) -> Figures:
    """Threads and async"""
    from langchain_privrag import PrivRAGVectorStore

    _, vault, data = site.build()
    query, cap = searches(vault, data)["Query"], site.options.cap
    measure(query, data, cap / 10)
    numbers = list(range(len(data.queries))) * 100
    for threads in (1, 2):
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            runs = pool.map(lambda _: len(sample(query, numbers, cap)[0]), range(threads))
            rate = sum(runs) / (time.perf_counter() - start)
        yield f"Queries, {threads} thread{'s' * (threads > 1)}", rate, "per s"

    store, vectors = PrivRAGVectorStore(vault, precomputed()), data.queries[:300].tolist()
    sync = partial(store.similarity_search_by_vector, k=K)
    yield "LangChain query", median(sample(sync, vectors, cap)[0]), "s"

    async def awaited(vector: list[float]) -> float:
        start = time.perf_counter()
        await store.asimilarity_search_by_vector(vector, K)
        return time.perf_counter() - start

    async def run() -> tuple[float, float]:
        alone = median([await awaited(vector) for vector in vectors])
        start = time.perf_counter()
        await asyncio.gather(*map(awaited, vectors))
        return alone, len(vectors) / (time.perf_counter() - start)

    alone, rate = asyncio.run(run())
    yield "LangChain query, async", alone, "s"
    yield "LangChain queries, async, all at once", rate, "per s"


def public(site: Site) -> Figures:
    """A 100-chunk vault beside a public corpus of this size"""
    data, (kb, vault) = Data(site.options.data), site.open()
    with kb:
        fill(kb.public, data, range(site.size))
        fill(vault, data, range(site.size, site.size + 100))
    harness.settle()
    kb, vault = site.open()
    yield "First query", timed(vault.search, data.queries[0], K)[0], "s"
    yield from vector_rows(site, vault, data, site.size + 100)
    hybrid = searches(vault, data)["Hybrid query"]
    yield "Hybrid query", median(measure(hybrid, data, site.options.cap / 2)[0]), "s"
    singles = [data.batch([site.size + 100 + n]) for n in range(WRITES)]
    yield "Add one chunk", median(timed(vault.add, *batch)[0] for batch in singles), "s"


def growth(site: Site, width: int = 1) -> Figures:
    """Growth with size"""
    data, (kb, vault) = Data(site.options.data, width), site.open()
    with kb:
        seconds, raw = fill(vault, data, range(site.size))
        yield "Ingest", seconds, "s"
        harness.settle()
        yield from vector_rows(site, vault, data, site.size)
        singles = [data.batch([site.size + n]) for n in range(WRITES)]
        yield "Add one chunk", median(timed(vault.add, *batch)[0] for batch in singles), "s"
        doomed = np.random.default_rng(0).permutation(site.size)[:WRITES]
        yield "Delete one chunk", median(timed(vault.delete, [str(n)])[0] for n in doomed), "s"
    yield from footprint(site, data, raw)


def wide(site: Site) -> Figures:
    """1,536 dimensions: four 384-dimension vectors side by side"""
    return growth(site, width=4)


def delete(site: Site) -> Figures:
    """Bulk deletes, one after another"""
    _, vault, data = site.build()
    measure(searches(vault, data)["Query"], data, site.options.cap / 10)
    tenth = site.size // 10
    scattered = np.random.default_rng(0).permutation(np.arange(tenth, site.size))[:tenth]
    for label, rows in (("added together", range(tenth)), ("scattered", scattered)):
        yield f"A tenth by id, {label}", timed(vault.delete, list(map(str, rows)))[0], "s"
    yield "A tenth by filter", timed(partial(vault.delete, filter=FILTER))[0], "s"
    yield "The next query", timed(vault.search, data.queries[0], K)[0], "s"
    yield "Clear", timed(vault.clear)[0], "s"


def imports(site: Site) -> Figures:
    """Import time, in a new process"""
    core = "from privrag import KnowledgeBase"
    for label, before, statement in (
        ("privrag, with NumPy and FAISS", "pass", core),
        ("privrag, after NumPy and FAISS", "import numpy, faiss", core),
        (
            "langchain_privrag, after privrag and LangChain",
            f"{core}; import langchain_core.vectorstores.base",
            "from langchain_privrag import PrivRAGVectorStore",
        ),
        (
            "llamaindex_privrag, after privrag and LlamaIndex",
            f"{core}; import llama_index.core",
            "from llamaindex_privrag import PrivRAGVectorStore",
        ),
    ):
        code = f"import time; {before}; t = time.time(); {statement}; print(time.time() - t)"
        times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3)]
        yield label, median(times), "s"


SECTIONS: dict[str, Callable[[Site], Figures]] = {
    section.__name__.replace("_", "-"): section
    for section in (search, after_write, concurrent, space, public, wide, delete, imports, growth)
}


def print_section(name: str, scheme: str, results: harness.Results) -> None:
    columns = {
        int(key.split("/")[2]): {label: UNITS[unit](value) for label, value, unit in figures}
        for key, figures in results.figures.items()
        if key.startswith(f"{scheme}/{name}/")
    }
    sizes = sorted(columns)
    labels = dict.fromkeys(label for size in sizes for label in columns[size])
    harness.print_table(
        f"{SECTIONS[name].__doc__} ({scheme}, {results.vectors} vectors)",
        ["", *(f"{size:,} chunks" if size else "Time" for size in sizes)],
        [[label, *(columns[size].get(label, "") for size in sizes)] for label in labels],
    )


def main() -> None:
    parser = harness.parser("scale", __doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument(
        "--huge", type=int, default=1_000_000, help="one more size for `growth`; 0 for none"
    )
    harness.choose(parser, "--sections", SECTIONS)
    parser.add_argument("--scheme", choices=SCHEMES, default=SCHEMES[0])
    parser.add_argument("--adds", type=int, default=10_000, help="single adds in `space`")
    parser.add_argument("--cap", type=float, default=3, help="seconds of samples for a row")
    options = parser.parse_args()
    special = {"imports": [0], "growth": [size for size in (*options.sizes, options.huge) if size]}
    failed = []
    with harness.workspace(options) as (work, results):
        for name in options.sections:
            for size in special.get(name, options.sizes):
                harness.progress(f"{name}, {size:,} chunks")
                with tempfile.TemporaryDirectory(dir=work) as folder:
                    site = Site(Path(folder, "kb.db"), Key.generate().export(), size, options)
                    try:
                        figures = harness.isolated(SECTIONS[name], site)
                    except harness.ChildError as error:
                        failed.append(f"{name} at {size:,} {error}")
                        figures = []
                    results.put(f"{options.scheme}/{name}/{size}", figures)
            print_section(name, options.scheme, results)
    if failed:
        sys.exit("\n".join(failed))


if __name__ == "__main__":
    main()
