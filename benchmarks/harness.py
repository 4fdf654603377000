"""What the speed benchmarks share: options, timers, child processes, tables and saved results."""

import argparse
import ctypes
import gc
import json
import multiprocessing
import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from benchmarks.data import write_synthetic

SPAWN = multiprocessing.get_context("spawn")
PACKAGES = (
    "privrag faiss-cpu numpy cryptography langchain-core langchain-community llama-index-core"
    " chromadb citadeldb psycopg"
)


def parser(name: str, description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        f"python -m benchmarks.{name}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Stores are built under TMPDIR, which should be on a real disk.",
    )
    made.add_argument("--data", type=Path, help="a folder made by benchmarks.corpus")
    made.add_argument(
        "--out",
        type=Path,
        default=Path(f"benchmarks/results/{name}.json"),
        help="a partial run replaces only its own figures in this file (%(default)s)",
    )
    return made


def choose(parser: argparse.ArgumentParser, flag: str, choices: Iterable[str]) -> None:
    """An option that picks any of the choices, and all of them by default."""
    names = list(choices)
    parser.add_argument(
        flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
    )


class Results:
    """Figures by key, saved as they come. Earlier ones stay if the vectors were of one kind."""

    def __init__(self, path: Path, vectors: str) -> None:
        self._path = path
        self.vectors = vectors
        saved = json.loads(path.read_text()) if path.exists() else {}
        self.figures: dict[str, Any] = saved["figures"] if saved.get("vectors") == vectors else {}
        self._machine = {
            "system": platform.platform(),
            "python": platform.python_version(),
            "cores": os.cpu_count(),
            "memory": psutil.virtual_memory().total,
        }
        for package in PACKAGES.split():
            with suppress(metadata.PackageNotFoundError):
                self._machine[package] = metadata.version(package)

    def put(self, key: str, figure: object) -> None:
        self.figures[key] = figure
        self._path.parent.mkdir(parents=True, exist_ok=True)
        saved = {"vectors": self.vectors, "machine": self._machine, "figures": self.figures}
        self._path.write_text(json.dumps(saved, indent=1) + "\n")


@contextmanager
def workspace(options: argparse.Namespace) -> Iterator[tuple[Path, Results]]:
    """A scratch folder and the results. Sets `options.data` if the user gave none."""
    os.environ |= {"ANONYMIZED_TELEMETRY": "False", "ORT_DISABLE_TELEMETRY": "1"}
    os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
    results = Results(options.out, "real" if options.data else "synthetic")
    with tempfile.TemporaryDirectory(prefix="privrag-bench-") as name:
        work = Path(name)
        os.environ["PRIVRAG_STATE_DIR"] = str(work / "state")
        if options.data is None:
            print("No --data: using seeded synthetic vectors, whose recall says little.")
            write_synthetic(work)
            options.data = work
        for file in ("vectors.npy", "texts.json"):
            if not (options.data / file).is_file():
                sys.exit(f"{options.data} has no {file}: make it with benchmarks.corpus")
        yield work, results


def settle() -> None:
    """Keep the benchmark's own objects out of the collections that a store's work sets off."""
    gc.collect()
    gc.freeze()


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def sample(
    call: Callable[[Any], Any], inputs: Iterable[Any], cap: float
) -> tuple[list[float], list[Any]]:
    """The time and result of a call on each input, until `cap` seconds have passed.

    One stall must not decide a median, so the cap is three times as long for the first five.
    """
    times, results, start = [], [], time.perf_counter()
    for item in inputs:
        seconds, result = timed(call, item)
        times.append(seconds)
        results.append(result)
        if time.perf_counter() - start > (cap if len(times) >= 5 else 3 * cap):
            break
    return times, results


def rss() -> int:
    return int(psutil.Process().memory_info().rss)


def baseline_rss() -> int:
    """The RSS without freed memory, whose reuse would hide later growth. Trimming needs glibc."""
    settle()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return rss()


class ChildError(Exception):
    """A child process raised, died or fell silent."""


def _serve(pipe: Connection, job: Callable[..., Iterable[Any]], arguments: Sequence[Any]) -> None:
    try:
        for item in job(*arguments):
            pipe.send(item)
        pipe.send(StopIteration())
    except Exception as error:
        traceback.print_exc()
        pipe.send(ChildError(f"failed: {type(error).__name__}"))


@contextmanager
def child(
    job: Callable[..., Iterable[Any]], *arguments: Any, patience: float | None = None
) -> Iterator[Iterator[Any]]:
    """Run a generator in a new interpreter, and give its items, each within `patience` seconds."""
    ours, theirs = SPAWN.Pipe(duplex=False)
    process = SPAWN.Process(target=_serve, args=(theirs, job, arguments))
    process.start()
    theirs.close()

    def items() -> Iterator[Any]:
        while ours.poll(patience):
            try:
                item = ours.recv()
            except EOFError:
                raise ChildError("failed: the process died") from None
            if isinstance(item, StopIteration):
                process.join(30)
                return
            if isinstance(item, ChildError):
                raise item
            yield item
        raise ChildError(f"over {patience:.0f} s")

    try:
        yield items()
    finally:
        process.kill()
        process.join()
        ours.close()


def isolated(job: Callable[..., Iterable[Any]], *arguments: Any) -> list[Any]:
    with child(job, *arguments) as items:
        return list(items)


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.9995 else (seconds * 1e3, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def progress(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
