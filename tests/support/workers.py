"""Threads and forked processes whose failures, and hangs, fail the test."""

import multiprocessing
import os
import threading
import time
import traceback
from concurrent.futures import Future

PATIENCE = 90
"""Seconds after which something is taken to hang. No passing test waits for this."""

FORK = multiprocessing.get_context("fork")


def rounds(default):
    """How often a test repeats itself. Set PRIVRAG_TEST_ROUNDS for a long run."""
    return int(os.environ.get("PRIVRAG_TEST_ROUNDS", default))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Thread:
    def __init__(self, job, *arguments):
        self._future = Future()
        threading.Thread(target=self._run, args=(job, arguments), daemon=True).start()

    def _run(self, job, arguments):
        try:
            self._future.set_result(job(*arguments))
        except BaseException as error:
            self._future.set_exception(error)

    def done(self):
        return self._future.done()

    def result(self):
        return self._future.result(PATIENCE)


class Process:
    def __init__(self, job, *arguments):
        self._reader, writer = FORK.Pipe(duplex=False)
        self._process = FORK.Process(target=self._run, args=(writer, job, arguments), daemon=True)
        self._process.start()
        writer.close()

    @staticmethod
    def _run(writer, job, arguments):
        multiprocessing.current_process().daemon = False  # or it could have no children
        try:
            writer.send((job(*arguments), None))
        except BaseException:
            writer.send((None, traceback.format_exc()))

    def done(self):
        return self._reader.poll()

    def kill(self):
        self._process.kill()
        self._process.join()
        self._reader.close()

    def result(self):
        try:
            assert self._reader.poll(PATIENCE), "the child process hangs"
            value, failure = self._reader.recv()
        finally:
            self.kill()
        assert failure is None, failure
        return value


def results(workers):
    return [worker.result() for worker in list(workers)]


class Pause:
    """Holds the first thread that calls it, until the `with` block ends."""

    def __init__(self):
        self._first = threading.Lock()
        self._reached, self._released = threading.Event(), threading.Event()

    def __call__(self, *ignored):
        if self._first.acquire(blocking=False):
            self._reached.set()
            assert self._released.wait(2 * PATIENCE)
        return True

    def after(self, function):
        def paused(*arguments, **options):
            result = function(*arguments, **options)
            self()
            return result

        return paused

    def __enter__(self):
        assert self._reached.wait(PATIENCE), "no thread came by"

    def __exit__(self, *exception):
        self._released.set()
