"""The handle on a vault's chunks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from privrag import inputs, limits
from privrag.area import Area
from privrag.engine import audit
from privrag.engine.access import Access, PublicAccess, Reading
from privrag.engine.head import CHUNKS
from privrag.engine.table import Table
from privrag.errors import InvalidTypeError, InvalidValueError
from privrag.inputs import Floats, Vector, Vectors
from privrag.opaque import Opaque
from privrag.results import Chunk, Hit
from privrag.search import filters, ranking, sources
from privrag.search.filters import Filter
from privrag.search.sources import Corpus, Source

Include: TypeAlias = "Iterable[Vault | Corpus]"

PRIVATE, PUBLIC = "private", "public"


def _chunks(table: Table, rows: Sequence[int]) -> list[Chunk]:
    vectors = table.index.vectors.take(np.array(rows, np.int64))
    records = map(table.record, rows)
    return [Chunk(r[0], r[1], r[2], vector) for r, vector in zip(records, vectors, strict=True)]


def _query_text(text: object) -> str:
    if not isinstance(text, str):
        raise InvalidTypeError(f"the query must be a string, not {type(text).__name__}")
    if len(text) > limits.QUERY_LENGTH:
        raise InvalidValueError(f"a query may have at most {limits.QUERY_LENGTH} characters")
    return text


class Vault(Opaque):
    """Encrypted chunks: a user's, a group's or the public ones. Safe to share between threads.

    Writes, `get`, `chunks` and `count` touch this vault alone. A search also covers the public
    corpus, unless `public=False`, and the groups and outside corpora in `include`. A `filter` is
    a dict in the `$` dialect or a function of the metadata, and applies before ranking.
    """

    __slots__ = ("_access", "_public", "source")

    def __init__(self, access: Access, public: PublicAccess, source: str) -> None:
        self._access = access
        self._public = public
        self.source = source
        """What `Hit.source` says for this vault's own chunks."""

    def add(
        self,
        texts: Iterable[str],
        vectors: Vectors,
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        ids: Iterable[str | None] | None = None,
        *,
        replace: Filter | None = None,
    ) -> list[str]:
        """Add chunks, all or none, and return their ids. A known id replaces its chunk.

        The chunks that match `replace` are deleted in the same write.
        """
        all_ids, batch = inputs.chunks(texts, vectors, metadatas, ids)
        matching = None if replace is None else self._selection(None, replace)

        def replaced(table: Table) -> list[int]:
            rows = [] if ids is None else table.rows_of(batch.ids)
            return list({*rows, *matching(table)}) if matching else rows

        self._access.write(CHUNKS, replaced, batch)
        return all_ids

    def delete(self, ids: Iterable[str] | None = None, *, filter: Filter | None = None) -> int:
        """Delete by id, by filter, or what matches both. Returns how many chunks went."""
        return self._access.write(CHUNKS, self._selection(ids, filter))

    @staticmethod
    def _selection(
        ids: Iterable[str] | None, filter: Filter | None
    ) -> Callable[[Table], list[int]]:
        doomed = None if ids is None else inputs.strings(ids, "ids")
        parsed = filters.parse(filter)
        if isinstance(parsed, filters.Join) and filters.constant(parsed):
            parsed = None
        if doomed is None and parsed is None:
            raise InvalidValueError(
                "give ids or a filter that tests something; to delete every chunk, call clear()"
            )

        def select(table: Table) -> list[int]:
            if parsed is None:
                return table.rows_of(doomed or ())
            rows: list[int] = table.index.select(parsed, table).tolist()
            return rows if doomed is None else list(set(rows).intersection(table.rows_of(doomed)))

        return select

    def clear(self) -> int:
        """Delete every chunk, and return how many there were. Areas stay."""
        return self._access.write(CHUNKS, None)

    def get(self, ids: Iterable[str]) -> list[Chunk]:
        """The chunks with these ids, in that order. Unknown ids are skipped."""
        wanted = inputs.strings(ids, "ids")
        with self._access.reading(CHUNKS) as table:
            return _chunks(table, table.rows_of(wanted)) if table else []

    def chunks(self, filter: Filter | None = None) -> list[Chunk]:
        """Every chunk, or those that pass the filter, in the order they were written."""
        parsed = filters.parse(filter)
        with self._access.reading(CHUNKS) as table:
            if table is None:
                return []
            return _chunks(table, table.in_order(table.index.select(parsed, table)).tolist())

    def count(self, filter: Filter | None = None) -> int:
        parsed = filters.parse(filter)
        if parsed is None:
            with self._access.store:
                area = self._access.snapshot().head.areas.get(CHUNKS)
                return area.records if area else 0
        with self._access.reading(CHUNKS) as table:
            return len(table.index.select(parsed, table)) if table else 0

    def search(
        self,
        vector: Vector,
        k: int = 4,
        filter: Filter | None = None,
        public: bool = True,
        include: Include = (),
        exact: bool = False,
    ) -> list[Hit]:
        """The k chunks nearest by cosine, which is the score. `exact` scans every vector."""
        query, k = inputs.query(vector), inputs.count(k, "k")
        return self._search(
            lambda found: ranking.by_vector(found, query, k, exact),
            k,
            filter,
            public,
            include,
            query,
        )

    def search_mmr(
        self,
        vector: Vector,
        k: int = 4,
        filter: Filter | None = None,
        public: bool = True,
        include: Include = (),
        exact: bool = False,
        *,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
    ) -> list[Hit]:
        """k varied chunks out of the `fetch_k` nearest. `lambda_mult` 1 asks for no variety."""
        query, k = inputs.query(vector), inputs.count(k, "k")
        pool = max(k, inputs.count(fetch_k, "fetch_k")) if k else 0
        relevance = inputs.fraction(lambda_mult, "lambda_mult")
        return self._search(
            lambda found: ranking.diverse(found, query, k, pool, relevance, exact),
            *(pool, filter, public, include, query),
        )

    def search_keywords(
        self,
        text: str,
        k: int = 4,
        filter: Filter | None = None,
        public: bool = True,
        include: Include = (),
    ) -> list[Hit]:
        """The best k chunks that hold any of the text's words. The score is BM25."""
        text, k = _query_text(text), inputs.count(k, "k")
        return self._search(
            lambda found: ranking.by_keywords(found, text, k), k, filter, public, include
        )

    def search_hybrid(
        self,
        text: str,
        vector: Vector,
        k: int = 4,
        filter: Filter | None = None,
        public: bool = True,
        include: Include = (),
        exact: bool = False,
        *,
        alpha: float = 0.5,
    ) -> list[Hit]:
        """Vector and keyword search in one. `alpha` 1 is all vector; scores run from 0 to 1."""
        text, query, k = _query_text(text), inputs.query(vector), inputs.count(k, "k")
        alpha = inputs.fraction(alpha, "alpha")
        return self._search(
            lambda found: ranking.hybrid(found, text, query, k, alpha, exact),
            *(k, filter, public, include),
        )

    def _search(
        self,
        rank: Callable[[list[Source]], list[Hit]],
        k: int,
        filter: Filter | None,
        public: bool,
        include: Include,
        query: Floats | None = None,
    ) -> list[Hit]:
        parsed = filters.parse(filter)
        scope, corpora = self._scope(public, include)
        outside = [sources.fetch(corpus, query, k, parsed) for corpus in corpora]
        with self._access.store, Reading(list(scope.values()), CHUNKS) as tables:
            named = zip(scope, tables, strict=True)
            found = [Source(name, table.index, table, parsed) for name, table in named if table]
            return rank(found + [source for source in outside if source]) if k else []

    def _scope(self, public: bool, include: Include) -> tuple[dict[str, Access], list[Corpus]]:
        if public not in (True, False):
            raise InvalidTypeError(f"public must be True or False, not {type(public).__name__}")
        scope = {self.source: self._access}
        if public:
            scope.setdefault(PUBLIC, self._public)
        corpora = []
        for item in () if include == () else inputs.listed(include, "include"):
            if isinstance(item, Corpus):
                corpora.append(item)
                continue
            if not isinstance(item, Vault):
                raise InvalidTypeError(
                    f"include takes groups, as from vault.group(name), not {type(item).__name__}"
                )
            if item._public is not self._public or item._holder() not in (None, self._holder()):
                raise InvalidValueError(
                    "include takes only vaults that this user opened in this knowledge base"
                )
            if (
                scope.setdefault(item.source, item._access).state.subject
                != item._access.state.subject
            ):
                raise InvalidValueError("two groups in one search must not have the same name")
        return scope, corpora

    def _holder(self) -> bytes | None:
        """The user who opened this handle. None for the public corpus."""
        access = self._access.parent or self._access
        return None if isinstance(access, PublicAccess) else access.state.subject

    def area(self, name: str) -> Area:
        """A key-value area of this vault. It exists while it holds something."""
        return Area(self._access, inputs.name(name, "an area's name"))

    def areas(self) -> list[str]:
        with self._access.store:
            return sorted(self._access.snapshot().head.areas.keys() - {CHUNKS})

    def verify(self) -> None:
        """Read the whole vault from the database; raise `IntegrityError` if any of it is off."""
        with self._access.store:
            audit.verify(self._access)

    def close(self) -> None:
        """End this handle, and the areas and groups opened through it. See also `kb.lock`."""
        self._access.closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
