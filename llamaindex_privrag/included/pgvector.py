"""llama-index-vector-stores-postgres's store.

Its own query returns no vectors, and pastes a filter's values into the SQL, so this queries its
table on its connections.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sql

from llamaindex_privrag.included.node_store import NodeStore
from privrag import InvalidValueError
from privrag.outside.pgvector import Table


class _Rows(Table):
    def __init__(self, store: Any) -> None:
        table = store._table_class.__table__
        super().__init__(table, ("node_id", "text", "embedding", "metadata_"), "<=>")
        store._connect()  # makes the engines, but unlike a first query creates no table
        self._engine = store._engine
        self._ef_search = (store.hnsw_kwargs or {}).get("hnsw_ef_search")
        self.name = f"pgvector:{store.table_name}"

    def _run(self, work: Callable[[sql.Connection], Any]) -> Any:
        with self._engine.connect() as connection:
            if self._ef_search:
                setting = sql.func.set_config("hnsw.ef_search", str(self._ef_search), True)
                connection.execute(sql.select(setting))
            return work(connection)


def corpus(store: Any) -> NodeStore:
    if store._customize_query_fn is not None:
        raise InvalidValueError(
            "a PGVectorStore with customize_query_fn cannot be included: it would not be applied"
        )
    return NodeStore(_Rows(store))
