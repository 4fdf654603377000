"""The schema and every statement on it, written once for both engines.

Whatever comes back is unverified. This module only makes sure of its types and bounds its sizes.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from privrag import limits
from privrag.errors import IntegrityError
from privrag.storage.database import Database, Executor, Row

_MAX_BOX = 64 << 20
_MAX_TEXTS = limits.ENTRY_BYTES + _MAX_BOX
_MAX_STORE = 1 << 20
_NOTHING = "CAST(NULL AS BYTEA)"

_SCHEMA = {
    "privrag_stores": "collection BYTEA PRIMARY KEY, format BIGINT NOT NULL, sealed BYTEA NOT NULL",
    "privrag_directory": """locator BYTEA PRIMARY KEY, collection BYTEA NOT NULL,
        vault BYTEA NOT NULL, sealed BYTEA NOT NULL""",
    "privrag_heads": "vault BYTEA PRIMARY KEY, tag BYTEA NOT NULL, sealed BYTEA NOT NULL",
    "privrag_history": """vault BYTEA NOT NULL, version BIGINT NOT NULL, tag BYTEA NOT NULL,
        PRIMARY KEY (vault, version)""",
    "privrag_pages": """vault BYTEA NOT NULL, address BYTEA NOT NULL, area BYTEA NOT NULL,
        position BIGINT NOT NULL, version BIGINT NOT NULL,
        link BYTEA NOT NULL, vectors BYTEA NOT NULL, texts BYTEA NOT NULL,
        PRIMARY KEY (vault, address)""",
}
_BOUNDED_PAGE = f"""length(address) = 16 AND length(link) < 256
    AND length(vectors) < {_MAX_BOX} AND length(texts) < {_MAX_TEXTS}"""
_ONE_PAGE = f"""SELECT address, link, vectors, texts FROM privrag_pages
    WHERE {_BOUNDED_PAGE} AND vault = ?1 AND address = ?2"""
_VAULT = "(SELECT vault FROM privrag_directory WHERE locator = ?1)"
_HEAD_TAG = f"SELECT substr(tag, 1, 33) FROM privrag_heads WHERE vault = {_VAULT}"
_LATEST = "(SELECT max(version) FROM privrag_history WHERE vault = privrag_heads.vault)"
_ENTRY, _HEAD, _HISTORY, _PAGE = range(4)
_STATUS = f"""
    SELECT {_ENTRY}, CAST(0 AS BIGINT), sealed, {_NOTHING}, {_NOTHING}, {_NOTHING}
        FROM privrag_directory WHERE locator = ?1 AND length(sealed) < {_MAX_BOX}
    UNION ALL SELECT {_HEAD}, {_LATEST}, sealed, tag, NULL, NULL
        FROM privrag_heads WHERE vault = {_VAULT} AND length(sealed) < {_MAX_BOX}
        AND length(tag) = 32
    UNION ALL SELECT {_HISTORY}, version, tag, NULL, NULL, NULL
        FROM privrag_history WHERE vault = {_VAULT} AND version > ?2 AND length(tag) = 32"""
_CHANGES = f"""{_STATUS}
    UNION ALL SELECT {_PAGE}, position, address, link, vectors, texts
        FROM privrag_pages WHERE vault = {_VAULT} AND area = ?3 AND version > ?4
        AND {_BOUNDED_PAGE}"""


@lru_cache(maxsize=32)
def _head_tags(count: int, with_pages: bool) -> str:
    """The first parameters are a table to join on `column1`. For IN, SQLite would build one."""
    vaults = ", ".join(f"(?{number + 1})" for number in range(count))
    heads = f"FROM (VALUES {vaults}) AS listed CROSS JOIN privrag_heads WHERE vault = column1"
    if not with_pages:
        return f"SELECT vault, substr(tag, 1, 33) {heads}"
    return f"""SELECT {_HEAD}, vault, substr(tag, 1, 33), {_NOTHING}, {_NOTHING} {heads}
        UNION ALL SELECT {_PAGE}, address, link, vectors, texts FROM privrag_pages
        WHERE {_BOUNDED_PAGE} AND vault = ?{count + 1} AND area = ?{count + 2}"""


class StoredPage(NamedTuple):
    address: bytes
    link: bytes
    vectors: bytes
    texts: bytes


class Wanted(NamedTuple):
    """The pages of an area written after a version. `many` of them are streamed."""

    area: bytes
    after: int = -1
    many: bool = True


class Status(NamedTuple):
    """One vault's rows at one moment."""

    entry: bytes | None
    head: bytes | None
    head_tag: bytes | None
    latest_version: object
    history: dict[int, bytes]
    pages: Iterator[StoredPage]


def _bytes(values: Sequence[Any]) -> Sequence[bytes]:
    for value in values:
        if type(value) is not bytes:
            raise IntegrityError("a stored row has a value of the wrong type")
    return values


def has_schema(database: Database) -> bool:
    present = database.table_names() & _SCHEMA.keys()
    if present and len(present) < len(_SCHEMA):
        raise IntegrityError(f"the table {min(_SCHEMA.keys() - present)} is missing")
    return bool(present)


def create_schema(database: Database) -> None:
    with database.transaction() as transaction:
        transaction.lock(b"privrag!")
        for table, columns in _SCHEMA.items():
            narrow = table == "privrag_history" and not database.postgres
            suffix = " WITHOUT ROWID" if narrow else ""
            transaction.run(f"CREATE TABLE IF NOT EXISTS {table} ({columns}){suffix}")
        transaction.run(
            "CREATE INDEX IF NOT EXISTS privrag_pages_in_order"
            " ON privrag_pages (vault, area, position, version)"
        )
        if database.postgres:  # ciphertext does not compress, so do not let the server try
            transaction.run(
                "ALTER TABLE privrag_pages"
                " ALTER vectors SET STORAGE EXTERNAL, ALTER texts SET STORAGE EXTERNAL"
            )


class Tables:
    """The statements, on a database or inside one of its transactions."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._run = executor.run

    def store(self, collection: bytes) -> tuple[object, bytes] | None:
        """A knowledge base's format number and sealed store secret."""
        rows = self._run(
            f"SELECT format, substr(sealed, 1, {_MAX_STORE}) FROM privrag_stores"
            " WHERE collection = ?1",
            [collection],
        )
        return (rows[0][0], _bytes(rows[0][1:])[0]) if rows else None

    def put_store(self, collection: bytes, format_number: int, sealed: bytes) -> None:
        self._run(
            "INSERT INTO privrag_stores VALUES (?1, ?2, ?3)"
            " ON CONFLICT (collection) DO UPDATE SET sealed = excluded.sealed",
            [collection, format_number, sealed],
        )

    def entries(self, collection: bytes, prefix: bytes) -> list[Sequence[bytes]]:
        """The locator and sealed entry of each row whose locator begins with the prefix."""
        rows = self._run(
            "SELECT locator, sealed FROM privrag_directory WHERE locator >= ?1 AND locator <= ?2"
            f" AND collection = ?3 AND length(sealed) < {_MAX_BOX}",
            [prefix, prefix.ljust(33, b"\xff"), collection],
        )
        return [_bytes(row) for row in rows]

    def put_entry(self, locator: bytes, collection: bytes, vault: bytes, sealed: bytes) -> None:
        self._run(
            "INSERT INTO privrag_directory VALUES (?1, ?2, ?3, ?4) ON CONFLICT (locator)"
            " DO UPDATE SET vault = excluded.vault, sealed = excluded.sealed",
            [locator, collection, vault, sealed],
        )

    def drop_entries(self, collection: bytes) -> None:
        self._run("DELETE FROM privrag_directory WHERE collection = ?1", [collection])

    def head_tags(
        self, vaults: Sequence[bytes], area: tuple[bytes, bytes] | None = None
    ) -> tuple[dict[bytes, object], list[StoredPage]]:
        """The one small read that tells whether any of these vaults has changed.

        It can also bring all pages of a small `area`, given as its vault and origin.
        """
        if area is None:
            return dict(self._run(_head_tags(len(vaults), False), vaults)), []
        rows = self._run(_head_tags(len(vaults), True), [*vaults, *area])
        tags = {row[1]: row[2] for row in rows if row[0] == _HEAD}
        return tags, [StoredPage(*_bytes(row[1:])) for row in rows if row[0] == _PAGE]

    def head_tag(self, locator: bytes) -> object:
        rows = self._run(_HEAD_TAG, [locator])
        return rows[0][0] if rows else None

    def put_head(self, vault: bytes, version: int, tag: bytes, sealed: bytes) -> None:
        self._run("INSERT INTO privrag_history VALUES (?1, ?2, ?3)", [vault, version, tag])
        self._run(
            "INSERT INTO privrag_heads VALUES (?1, ?2, ?3)"
            " ON CONFLICT (vault) DO UPDATE SET tag = excluded.tag, sealed = excluded.sealed",
            [vault, tag, sealed],
        )

    def _rows(
        self, locator: bytes, after: int, wanted: Wanted | None
    ) -> Generator[Row, None, None]:
        # SQLite runs the parts in order, and reads pages in the order of their index.
        order = " ORDER BY 1, 2" if self._executor.postgres else ""
        if wanted is None:
            yield from self._run(_STATUS, [locator, after])
        else:
            run = self._executor.stream if wanted.many else self._run
            yield from run(_CHANGES + order, [locator, after, wanted.area, wanted.after])

    @contextmanager
    def status(self, locator: bytes, after: int, wanted: Wanted | None = None) -> Iterator[Status]:
        """Entry, head, history after a version and pages. One statement, so one snapshot."""
        entry = head = tag = latest = None
        history = {}
        with closing(self._rows(locator, after, wanted)) as rows:
            pages: Iterable[Row] = ()
            for row in rows:
                if row[0] == _PAGE:
                    pages = chain([row], rows)
                    break
                if row[0] == _ENTRY:
                    (entry,) = _bytes(row[2:3])
                elif row[0] == _HEAD:
                    latest, (head, tag) = row[1], _bytes(row[2:4])
                else:
                    (history[row[1]],) = _bytes(row[2:3])
            stored = (StoredPage(*_bytes(row[2:])) for row in pages)
            yield Status(entry, head, tag, latest, history, stored)

    def page(self, vault: bytes, address: bytes) -> StoredPage | None:
        rows = self._run(_ONE_PAGE, [vault, address])
        return StoredPage(*_bytes(rows[0])) if rows else None

    def put_page(
        self, vault: bytes, area: bytes, version: int, number: int, page: StoredPage
    ) -> None:
        """Write the `number`th page of this version. Its first position stays, as a read order."""
        self._run(
            "INSERT INTO privrag_pages VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"
            " ON CONFLICT (vault, address) DO UPDATE SET"
            " version = excluded.version, vectors = excluded.vectors, texts = excluded.texts",
            [vault, page.address, area, (version << 24) + number, version, *page[1:]],
        )

    def drop_page(self, vault: bytes, address: bytes) -> None:
        self._run("DELETE FROM privrag_pages WHERE vault = ?1 AND address = ?2", [vault, address])

    def drop_area(self, vault: bytes, area: bytes) -> None:
        self._run("DELETE FROM privrag_pages WHERE vault = ?1 AND area = ?2", [vault, area])

    def drop_vault(self, vault: bytes) -> None:
        for table in ("privrag_pages", "privrag_history", "privrag_heads"):
            self._run(f"DELETE FROM {table} WHERE vault = ?1", [vault])
