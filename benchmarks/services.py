"""The two multi-tenant services that `benchmarks.tenants` loads and queries."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.data import Batch, Data, Floats, K
from privrag import Key, KnowledgeBase

EF_SEARCH = 200


class Population(NamedTuple):
    """The public chunks take the first rows, and each user's follow in turn."""

    users: int
    chunks: int
    public: int

    def rows(self, user: int) -> range:
        start = self.public + user * self.chunks
        return range(start, start + self.chunks)


class PrivRAG:
    """One application key opens every vault, and each request unlocks its own."""

    def __init__(self, url: str, folder: Path, scheme: str, budget: int) -> None:
        self._key, self._scheme = Key.parse((folder / "key").read_text()), scheme
        self._kb = KnowledgeBase.create(
            url, self._key, exist_ok=True, state_dir=folder / "state", memory_budget=budget
        )

    def load_public(self, data: Data, population: Population) -> None:
        for batch in data.batches(range(population.public)):
            self._kb.public.add(*batch)

    def load_user(self, user: int, batch: Batch) -> None:
        self._kb.create_vault(str(user), self._key, self._scheme, exist_ok=True).add(*batch)
        self.forget(user)

    def finish_loading(self) -> None:
        """There is no index to build."""

    def unlock(self, user: int) -> Any:
        return self._kb.unlock(str(user), self._key)

    def search(self, user: int, query: Floats) -> list[str]:
        return [hit.id for hit in self.unlock(user).search(query, K)]

    def add(self, user: int, batch: Batch) -> None:
        self.unlock(user).add(*batch)

    def delete(self, user: int, ids: Iterable[str]) -> None:
        self.unlock(user).delete(ids)

    def forget(self, user: int) -> None:
        self._kb.lock(str(user))

    @property
    def memory_used(self) -> int:
        return self._kb.memory_used

    def close(self) -> None:
        self._kb.close()


class PGVector:
    """An exact scan of the tenant's rows through a B-tree, united with HNSW on the public rows.

    In its favour: unit vectors and the inner product, rows kept out of TOAST, no JIT, and one
    prepared statement in the binary protocol with no framework around it.
    """

    _SEARCH = f"""
        (SELECT id, text, metadata, embedding <#> %(query)b AS distance FROM tenant_chunks
         WHERE tenant = %(tenant)b ORDER BY distance LIMIT {K})
        UNION ALL
        (SELECT id, text, metadata, embedding <#> %(query)b AS distance FROM public_chunks
         ORDER BY distance LIMIT {K})
        ORDER BY distance LIMIT {K}"""

    def __init__(self, url: str) -> None:
        import psycopg
        from pgvector.psycopg import register_vector

        self._connection = psycopg.connect(url, autocommit=True, prepare_threshold=0)
        self._connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        register_vector(self._connection)
        self._run = self._connection.cursor(binary=True).execute
        self._run(f"SET hnsw.ef_search = {EF_SEARCH}")
        self._run("SET jit = off")
        self._run("SET enable_seqscan = off")
        self._run("SET plan_cache_mode = force_generic_plan")

    def _copy(self, table: str, tenant: int, batch: Batch) -> None:
        with self._connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["int4", "text", "vector", "jsonb", "text"])
            for row in zip(*batch, strict=True):
                copy.write_row((tenant, *row))

    def load_public(self, data: Data, population: Population) -> None:
        for table in ("public_chunks", "tenant_chunks"):
            self._run(f"DROP TABLE IF EXISTS {table}")
            self._run(
                f"CREATE TABLE {table} (tenant integer, text text,"
                f" embedding vector({data.dimension}), metadata jsonb, id text)"
            )
            self._run(
                f"ALTER TABLE {table}"
                " ALTER text SET STORAGE PLAIN, ALTER embedding SET STORAGE PLAIN"
            )
        for batch in data.batches(range(population.public)):
            self._copy("public_chunks", 0, batch)

    def load_user(self, user: int, batch: Batch) -> None:
        self._copy("tenant_chunks", user, batch)

    def finish_loading(self) -> None:
        self._run("SET maintenance_work_mem = '1GB'")
        self._run("CREATE INDEX ON tenant_chunks (tenant)")
        self._run("CREATE INDEX ON public_chunks USING hnsw (embedding vector_ip_ops)")
        self._run("VACUUM ANALYZE public_chunks, tenant_chunks", prepare=False)

    def plan(self, query: Floats) -> list[str]:
        """How the server reads each table, to show whether it chose the indexes."""
        rows = self._run(f"EXPLAIN (COSTS OFF) {self._SEARCH}", {"tenant": 0, "query": query})
        return [line.strip(" ->") for (line,) in rows if "Scan" in line]

    def search(self, user: int, query: Floats) -> list[str]:
        rows = self._run(self._SEARCH, {"tenant": user, "query": query}).fetchall()
        return [row[0] for row in rows]

    def add(self, user: int, batch: Batch) -> None:
        from psycopg.types.json import Jsonb

        ((text, vector, metadata, id),) = zip(*batch, strict=True)
        row = user, text, vector, Jsonb(metadata), id
        self._run("INSERT INTO tenant_chunks VALUES (%b, %b, %b, %b, %b)", row)

    def delete(self, user: int, ids: Iterable[str]) -> None:
        self._run("DELETE FROM tenant_chunks WHERE tenant = %s AND id = ANY(%s)", (user, [*ids]))

    def forget(self, user: int) -> None:
        """The client holds nothing of a tenant, and the server's caches stay warm."""

    def close(self) -> None:
        self._connection.close()
