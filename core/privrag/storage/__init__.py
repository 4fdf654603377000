"""SQLite and PostgreSQL. This layer sees opaque bytes only."""

import os
import re

from privrag.errors import InvalidTypeError, InvalidValueError
from privrag.extras import requires_extra
from privrag.storage.database import Database
from privrag.storage.sqlite import MemorySQLite, SQLite


def connect(url: str | os.PathLike[str], *, create: bool) -> Database:
    """The database that a path, ":memory:" or a PostgreSQL URL names."""
    if not isinstance(url, str | os.PathLike):
        raise InvalidTypeError(f"url must be a string or a path, not {type(url).__name__}")
    text = os.fspath(url)
    if text == ":memory:":
        return MemorySQLite()
    if found := re.match(r"\s*postgres(?:ql)?(?:\+\w+)?://", text, re.IGNORECASE):
        with requires_extra("postgres"):
            from privrag.storage.postgres import PostgreSQL
        return PostgreSQL("postgresql://" + text[found.end() :].strip())
    # Anything like a URL or connection string may hold a password, so it must not be quoted back.
    if not text or re.search(r"://|\0|^postgres(ql)?:|\b(password|dbname)\s*=", text):
        raise InvalidValueError('url must be a file path, ":memory:" or postgresql://...')
    return SQLite(os.path.expanduser(text), create=create)
