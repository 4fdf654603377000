"""SQLite and PostgreSQL. This layer sees opaque bytes only."""

import os
import re

from privrag.errors import InvalidTypeError, InvalidValueError
from privrag.extras import requires_extra
from privrag.storage.database import Database
from privrag.storage.sqlite import MemorySQLite, SQLite

# Anything like a mistyped URL or a connection string may hold a password. It must not become a
# file's name, or be quoted back as one.
_NOT_A_PATH = re.compile(
    r"://|\0|^\W*postgres[\w+]*(:|//)|\b(password|pwd|dbname)\s*=|^(?!/[^/])[^:]*:.*@",
    re.IGNORECASE | re.DOTALL,
)


def _is_path(text: str) -> bool:
    try:
        return bool(os.fsencode(text)) and not _NOT_A_PATH.search(text)
    except UnicodeEncodeError:
        return False


def connect(url: str | os.PathLike[str], *, create: bool) -> Database:
    """The database that a path, ":memory:" or a PostgreSQL URL names."""
    if not isinstance(url, str | os.PathLike):
        raise InvalidTypeError(f"url must be a string or a path, not {type(url).__name__}")
    text = os.fsdecode(url)
    if text == ":memory:":
        return MemorySQLite()
    if found := re.match(r"\s*postgres(?:ql)?(?:\+\w+)?://", text, re.IGNORECASE):
        with requires_extra("postgres"):
            from privrag.storage.postgres import PostgreSQL
        return PostgreSQL("postgresql://" + text[found.end() :].strip())
    if not _is_path(text):
        raise InvalidValueError('url must be a file path, ":memory:" or postgresql://...')
    return SQLite(os.path.expanduser(text), create=create)
