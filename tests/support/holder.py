"""The database as its holder sees it: rows and files, without any key."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path


def is_postgres(url):
    return url.startswith("postgresql://")


def bytes_under(folder):
    """All the files in a folder, joined.

    Another process reads them: closing a file here would drop this process's SQLite locks on it.
    """
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return subprocess.run(["cat", *files], input=b"", capture_output=True, check=True).stdout


class Holder:
    """A dump is {table: [row as a dict]}."""

    def __init__(self, url):
        self.postgres = is_postgres(url)
        if self.postgres:
            import psycopg

            self._connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        else:
            self._connection = sqlite3.connect(url, isolation_level=None)
            self.run("PRAGMA synchronous = OFF")

    def close(self):
        self._connection.close()

    def _execute(self, sql, values=()):
        return self._connection.execute(sql.replace("?", "%s") if self.postgres else sql, values)

    def run(self, sql, *values):
        cursor = self._execute(sql, values)
        return cursor.fetchall() if cursor.description else []

    @contextmanager
    def transaction(self):
        self.run("BEGIN")
        try:
            yield
        except BaseException:
            self.run("ROLLBACK")
            raise
        self.run("COMMIT")

    def tables(self):
        sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
        if self.postgres:
            sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return sorted(name for (name,) in self.run(sql))

    def rows(self, table):
        cursor = self._execute(f"SELECT * FROM {table}")
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def dump(self):
        return {table: self.rows(table) for table in self.tables()}

    def load(self, dump):
        """Replace the rows of the dump's tables. Of two rows with one key, the first stays."""
        with self.transaction():
            for table, rows in dump.items():
                self.run(f"DELETE FROM {table}")
                if rows:
                    marks = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
                    values = [value for row in rows for value in row.values()]
                    self.run(f"INSERT INTO {table} VALUES {marks} ON CONFLICT DO NOTHING", *values)

    def blobs(self, table=None):
        tables = [self.rows(table)] if table else self.dump().values()
        values = (value for rows in tables for row in rows for value in row.values())
        return {value for value in values if isinstance(value, bytes)}


def holding(url):
    return closing(Holder(url))
