"""A throwaway PostgreSQL server on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "throwaway-Pa55word"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_binaries():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))[::-1]]
    return next((Path(path).resolve().parent for path in found if path), None)


class Postgres:
    def __init__(self, binaries, settings=""):
        self.binaries = binaries
        self.folder = Path(tempfile.mkdtemp(prefix="privrag-postgres-"))
        self.port = free_port()
        self.url = f"postgresql://privrag:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._settings = settings
        self._user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "privrag", "--pwfile=password", "-A", "scram-sha-256", "-N")
        self.start()

    def _run(self, program, *arguments):
        command = [self.binaries / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, capture_output=True)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' {self._settings}"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def remove(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def new_url(self):
        """The URL of a new, empty schema."""
        import psycopg

        schema = f"s{os.urandom(6).hex()}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema},public"
