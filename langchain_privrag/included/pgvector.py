"""langchain-postgres's two stores.

Their own searches return no vectors, and their filters treat a missing key or a mix of types
differently from privrag's, so this queries their tables on their connections.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sql

from privrag import InvalidValueError
from privrag.outside.pgvector import Table


class PGVectorCorpus(Table):
    def __init__(self, store: Any) -> None:
        if store.async_mode:
            raise InvalidValueError(
                "include a PGVector made without async_mode: async searches run it in a thread"
            )
        operator = {"cosine": "<=>", "l2": "<->", "inner": "<#>"}[store._distance_strategy]
        table, collections = store.EmbeddingStore.__table__, store.CollectionStore.__table__
        super().__init__(table, ("id", "document", "embedding", "cmetadata"), operator)
        own = sql.select(collections.c.uuid).where(collections.c.name == store.collection_name)
        self._rows = self._rows.where(table.c.collection_id == own.scalar_subquery())
        self._engine = store._engine
        self.name = f"pgvector:{store.collection_name}"

    def _run(self, work: Callable[[sql.Connection], Any]) -> Any:
        with self._engine.connect() as connection:
            return work(connection)


class PGVectorStoreCorpus(Table):
    def __init__(self, store: Any) -> None:
        self._engine, self._inner = store._engine, store._PGVectorStore__vs
        if not self._engine._loop:
            raise InvalidValueError(
                "include a PGVectorStore whose engine has a loop of its own, "
                "as from PGEngine.from_connection_string"
            )
        inner = self._inner
        super().__init__(
            sql.table(inner.table_name, schema=inner.schema_name),
            (
                inner.id_column,
                inner.content_column,
                inner.embedding_column,
                inner.metadata_json_column,
            ),
            inner.distance_strategy.operator,
            inner.metadata_columns,
        )
        self.name = f"pgvector:{inner.table_name}"

    def _run(self, work: Callable[[sql.Connection], Any]) -> Any:
        async def run() -> Any:
            options = self._inner.index_query_options
            async with self._inner.engine.connect() as connection:
                for setting in options.to_parameter() if options else ():
                    await connection.execute(sql.text(f"SET LOCAL {setting}"))
                return await connection.run_sync(work)

        return self._engine._run_as_sync(run())
