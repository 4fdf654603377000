"""Serve many small vaults beside one public corpus, on SQLite and PostgreSQL, against pgvector.

Each worker is a process with one client, which sends its next request when the last is answered.
A request unlocks a vault and finds the 10 nearest of its own and the public chunks, with their
text and metadata. The loads:

  warm   the hot users only, whose vaults are already decrypted
  cold   every user in turn, whose vault is never in memory (a first pass warms all other caches)
  mixed  80% hot users and 20% any user; one request in 20 adds a chunk instead of searching
"""

import argparse
import hashlib
import itertools
import pickle
import random
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median
from threading import Barrier
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks import harness
from benchmarks.data import Batch, Data, Floats, K
from benchmarks.harness import duration, timed
from benchmarks.services import PGVector, Population, PrivRAG
from benchmarks.stores import SCHEMES
from privrag import Key
from tests.support.postgres import Postgres, find_binaries

STORES = {"sqlite": "privrag, SQLite", "postgres": "privrag, PostgreSQL", "pgvector": "pgvector"}
LOADS = ("warm", "cold", "mixed")
TARGETS = {"warm": 4, "cold": 2}
"""Our throughput over pgvector's."""
SERVER_SETTINGS = "-c shared_buffers=4GB -c max_wal_size=4GB"
HOT_SHARE, WRITE_SHARE, CHECKED, MIB = 0.8, 0.05, 300, 1 << 20


class Site(NamedTuple):
    store: str
    url: str
    folder: Path
    population: Population
    options: argparse.Namespace

    def share(self, worker: int) -> range:
        """The users whom this worker loads, and serves cold."""
        return range(worker, self.population.users, self.options.workers)

    def connect(self) -> PrivRAG | PGVector:
        if self.store == "pgvector":
            return PGVector(self.url)
        return PrivRAG(self.url, self.folder, self.options.scheme, self.options.budget * MIB)


@contextmanager
def server(folder: Path) -> Iterator[str]:
    """A server on loopback whose files are in the folder, so that a later run can restart it."""
    saved = folder / "server.pickle"
    if saved.exists():
        postgres = pickle.loads(saved.read_bytes())
        postgres.start()
    elif binaries := find_binaries():
        with patch.object(tempfile, "tempdir", str(folder)):
            postgres = Postgres(binaries, SERVER_SETTINGS)
        saved.write_bytes(pickle.dumps(postgres))
    else:
        raise SystemExit("no PostgreSQL is installed: give --url, or choose --stores sqlite")
    try:
        yield postgres.url
    finally:
        postgres.stop()


@contextmanager
def schema(url: str, folder: Path, keep: bool) -> Iterator[str]:
    """The URL of a schema of the benchmark's own."""
    import psycopg

    name = f"privrag_bench_{remembered(folder / 'schema', secrets.token_hex(6))}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA IF NOT EXISTS {name}")
        try:
            yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{name},public"
        finally:
            if not keep:
                connection.execute(f"DROP SCHEMA {name} CASCADE")


def remembered(path: Path, new: str) -> str:
    if not path.exists():
        path.write_text(new)
    return path.read_text()


def _load_users(site: Site, worker: int) -> Iterator[None]:
    data = Data(site.options.data)
    with closing(site.connect()) as service:
        for user in site.share(worker):
            service.load_user(user, data.batch(site.population.rows(user)))
    yield


def in_workers(job: Any, site: Site, *arguments: Any) -> list[tuple[Any, ...]]:
    """For each item that the job yields, a tuple of all the workers' items."""
    with ExitStack() as stack:
        workers = [
            stack.enter_context(harness.child(job, site, worker, *arguments))
            for worker in range(site.options.workers)
        ]
        return list(zip(*workers, strict=True))


def populate(site: Site, data: Data) -> None:
    done = site.folder / f"{site.store}.loaded"
    if not done.exists():
        harness.progress(f"{site.store}: loading")
        with closing(site.connect()) as service:
            service.load_public(data, site.population)
            in_workers(_load_users, site)
            service.finish_loading()
        done.touch()


def _users(load: str, site: Site, worker: int, dice: random.Random) -> Iterator[int]:
    everyone = site.population.users
    hot = min(site.options.hot, everyone)
    if load == "cold":
        return itertools.cycle(dice.sample(share := site.share(worker), len(share)))
    hot_share = HOT_SHARE if load == "mixed" else 1
    return (
        dice.randrange(hot if dice.random() < hot_share else everyone) for _ in itertools.count()
    )


def _serve(
    site: Site, worker: int, queries: Floats, spare: list[Batch], start: Barrier
) -> Iterator[dict[str, Any]]:
    """Run each load in step with the other workers, then take out what was added."""
    options, dice = site.options, random.Random(worker)
    hot = range(min(options.hot, site.population.users))
    added: dict[int, set[str]] = defaultdict(set)
    try:
        with closing(site.connect()) as service:
            for query in queries[:50]:
                service.search(0, query)
            base = harness.baseline_rss()
            for load in options.loads:
                for user in site.share(worker) if load == "cold" else hot:
                    service.search(user, queries[user % len(queries)])
                run: dict[str, Any] = defaultdict(list, base=base)
                if load == "warm" and isinstance(service, PrivRAG):
                    run["unlocks"] = [timed(service.unlock, user)[0] for user in hot]
                start.wait()
                began = time.perf_counter()
                for number, user in enumerate(_users(load, site, worker, dice)):
                    if load == "cold":
                        service.forget(user)
                    if load == "mixed" and dice.random() < WRITE_SHARE:
                        batch = spare[len(run["writes"]) % len(spare)]
                        added[user].update(batch.ids)
                        run["writes"].append(timed(service.add, user, batch)[0])
                    else:
                        seconds, ids = timed(service.search, user, queries[number % len(queries)])
                        run["searches"].append(seconds)
                        if load != "mixed" and number < min(CHECKED, len(queries)):
                            run["answers"].append((user, ids))
                    if number % 256 == 0:
                        run["rss"].append(harness.rss())
                    if time.perf_counter() - began > options.seconds:
                        break
                run["rate"] = (number + 1) / (time.perf_counter() - began)
                run["rss"].append(harness.rss())
                if isinstance(service, PrivRAG):
                    run["counted"] = service.memory_used
                start.wait()
                while added:
                    service.delete(*added.popitem())
                yield run
    except BaseException:
        start.abort()
        raise


def recall(data: Data, population: Population, runs: tuple[dict[str, Any], ...]) -> float:
    public = data.best_scores(data.queries[:CHECKED], range(population.public))
    right = []
    for run in runs:
        for query, best, (user, ids) in zip(data.queries, public, run["answers"], strict=False):
            own = population.rows(user)
            kth = np.sort(np.concatenate([best, data.vectors(own) @ query]))[-K]
            found = [row for row in map(int, ids) if row < population.public or row in own]
            right.append(data.right(query, found, kth))
    return float(np.mean(right)) / K


def summary(site: Site, data: Data, runs: tuple[dict[str, Any], ...]) -> dict[str, Any]:
    searches, writes, unlocks = (
        [seconds for run in runs for seconds in run[name]]
        for name in ("searches", "writes", "unlocks")
    )
    figure = {
        "rate": sum(run["rate"] for run in runs),
        "median": median(searches),
        "p99": float(np.percentile(searches, 99)),
    }
    if writes:
        figure |= {"write": median(writes), "write_p99": float(np.percentile(writes, 99))}
    if unlocks:
        figure["unlock"] = median(unlocks)
    if runs[0]["answers"]:
        figure["recall"] = recall(data, site.population, runs)
    if site.store != "pgvector":
        figure["base"] = max(run["base"] for run in runs)
        figure["growth"] = max(max(run["rss"]) - run["base"] for run in runs)
        figure["counted"] = max(run["counted"] for run in runs)
    return figure


def middle(rounds: list[dict[str, Any]]) -> dict[str, Any]:
    """The round with the median throughput, and the lowest and the highest."""
    ranked = sorted(rounds, key=lambda figure: figure["rate"])
    return ranked[(len(ranked) - 1) // 2] | {"range": [ranked[0]["rate"], ranked[-1]["rate"]]}


def report(title: str, figures: dict[tuple[str, str], dict[str, Any]], budget: int) -> None:
    def cells(figure: dict[str, Any], *names: str) -> list[str]:
        return [duration(figure[name]) if name in figure else "" for name in names]

    speed, memory = [], []
    for (load, store), figure in figures.items():
        versus = ""
        if store != "pgvector":
            if peer := figures.get((load, "pgvector")):
                ratio, target = figure["rate"] / peer["rate"], TARGETS.get(load)
                versus = f"{ratio:.2f}x"
                if target:
                    versus += f" ({target}x: {'met' if ratio >= target else 'missed'})"
            sizes = (f"{figure[name] / MIB:,.0f} MiB" for name in ("base", "counted", "growth"))
            memory.append([load, STORES[store], *sizes, f"{figure['growth'] / MIB / budget:.2f}x"])
        times = cells(figure, "median", "p99", "write", "write_p99", "unlock")
        found = f"{figure['recall']:.4f}" if "recall" in figure else ""
        rate = "{:,.0f} ({:,.0f} to {:,.0f})".format(figure["rate"], *figure["range"])
        speed.append([load, STORES[store], rate, versus, found, *times])
    header = ["Load", "Store", "Requests/s", "Over pgvector", "Recall@10", "Search", "Search p99"]
    harness.print_table(title, [*header, "Add", "Add p99", "Unlock"], speed)
    header = ["Load", "Store", "RSS with the public corpus", "memory_used", "Peak RSS above that"]
    title = f"Memory of the largest worker, with a budget of {budget:,} MiB each"
    harness.print_table(title, [*header, "Over budget"], memory)


def main() -> None:
    parser = harness.parser("tenants", __doc__)
    harness.choose(parser, "--stores", STORES)
    harness.choose(parser, "--loads", LOADS)
    parser.add_argument("--vaults", type=int, default=10_000)
    parser.add_argument("--chunks", type=int, default=100, help="in each vault")
    parser.add_argument("--public", type=int, default=50_000, help="chunks in the public corpus")
    parser.add_argument("--hot", type=int, default=1_000, help="users; they must fit the budget")
    parser.add_argument("--budget", type=int, default=512, help="MiB of vaults in each worker")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=5, help="the length of each load")
    parser.add_argument(
        "--rounds", type=int, default=3, help="the stores take turns; the median counts"
    )
    parser.add_argument("--scheme", choices=SCHEMES, default=SCHEMES[0])
    parser.add_argument("--url", help="a PostgreSQL with pgvector; without it, one is started")
    parser.add_argument(
        "--keep",
        type=Path,
        help="a folder that keeps the loaded data for the next run, and with --url its schema",
    )
    options = parser.parse_args()
    population = Population(options.vaults, options.chunks, options.public)
    with harness.workspace(options) as (work, results), ExitStack() as stack:
        data = Data(options.data)
        work.chmod(0o755)  # under root, the server runs as another user
        loaded = repr((population, options.scheme, options.url)).encode() + data.queries.tobytes()
        folder = (options.keep or work).resolve() / hashlib.sha256(loaded).hexdigest()[:12]
        folder.mkdir(parents=True, exist_ok=True)
        remembered(folder / "key", Key.generate().export())
        urls = {"sqlite": str(folder / "kb.db")}
        if options.stores != ["sqlite"]:
            url = options.url or stack.enter_context(server(folder))
            url = stack.enter_context(schema(url, folder, keep=bool(options.keep)))
            urls |= {"postgres": url, "pgvector": url}
        sites = [Site(store, urls[store], folder, population, options) for store in options.stores]
        for site in sites:
            populate(site, data)

        title = (
            f"{options.vaults:,} vaults of {options.chunks} chunks ({options.hot:,} hot),"
            f" {options.public:,} public, {options.workers} workers, {options.scheme},"
            f" {options.budget:,} MiB"
        )
        spare = [data.batch([population.rows(options.vaults).start + n]) for n in range(500)]
        if "pgvector" in options.stores:
            with closing(PGVector(urls["pgvector"])) as peer:
                harness.progress(f"pgvector's plan: {'; '.join(peer.plan(data.queries[0]))}")
        rounds: dict[str, list[dict[str, Any]]] = defaultdict(list)
        turns = [sites[::-1] if number % 2 else sites for number in range(options.rounds)]
        for site in itertools.chain(*turns):
            harness.progress(f"{site.store}: serving")
            start = harness.SPAWN.Barrier(options.workers)
            runs = in_workers(_serve, site, data.queries, spare, start)
            for load, of_workers in zip(options.loads, runs, strict=True):
                name = f"{title}/{load}/{site.store}"
                rounds[name].append(summary(site, data, of_workers))
                results.put(name, middle(rounds[name]))
    figures = {
        (load, store): figure
        for load in LOADS
        for store in STORES
        if (figure := results.figures.get(f"{title}/{load}/{store}"))
    }
    report(f"{title}, {results.vectors} vectors", figures, options.budget)


if __name__ == "__main__":
    main()
