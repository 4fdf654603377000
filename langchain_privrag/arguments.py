"""Check LangChain's arguments early, before an embedder is paid for a call that must fail."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple, Self
from uuid import UUID

from langchain_core.documents import Document

from langchain_privrag.documents import HIDDEN, is_hidden
from privrag import InvalidTypeError, InvalidValueError, Vault

_ADD_OPTIONS = ("batch_size",)  # `index()` passes it; a vault takes any batch in one write


def checked_vault(vault: object) -> Vault:
    if not isinstance(vault, Vault):
        raise InvalidTypeError(
            "vault must be an unlocked vault, as from kb.unlock(user, credential), "
            f"not {type(vault).__name__}"
        )
    return vault


def check_options(options: Iterable[str], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            raise InvalidTypeError(f"unknown option {name!r}: this call takes {', '.join(known)}")


def listed(values: object, what: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | Document) or not isinstance(values, Iterable):
        raise InvalidTypeError(f"{what} must be a list, not a single {type(values).__name__}")
    return list(values)


def id_list(ids: object) -> list[Any]:
    """Integers and UUIDs become strings, as they do in PGVector."""
    return [
        str(id_) if type(id_) is not str and isinstance(id_, Integral | UUID) else id_
        for id_ in listed(ids, "ids")
    ]


class Rows(NamedTuple):
    """Chunks to add, but for their vectors."""

    texts: list[str]
    metadatas: list[dict[str, Any]] | None
    ids: list[str | None] | None

    @classmethod
    def of_texts(
        cls, texts: object, metadatas: object, ids: object, options: Iterable[str]
    ) -> Self:
        check_options(options, ("ids", *_ADD_OPTIONS))
        rows = cls(
            listed(texts, "texts"),
            None if metadatas is None else listed(metadatas, "metadatas"),
            None if ids is None else id_list(ids),
        )
        for what, values in (("metadatas", rows.metadatas), ("ids", rows.ids)):
            if values is not None and len(values) != len(rows.texts):
                raise InvalidValueError(f"got {len(rows.texts)} texts but {len(values)} {what}")
        for row, text in enumerate(rows.texts):
            if not isinstance(text, str):
                raise InvalidTypeError(f"texts[{row}] must be a string, not {type(text).__name__}")
        dicts = [metadata for metadata in rows.metadatas or () if isinstance(metadata, dict)]
        if any(map(is_hidden, set(chain.from_iterable(dicts)))):
            raise InvalidValueError(f"metadata keys that begin with {HIDDEN} are reserved")
        return rows

    @classmethod
    def of_documents(cls, documents: object, ids: object, options: Iterable[str]) -> Self:
        """A document's own id counts where `ids` gives none."""
        items = listed(documents, "documents")
        try:
            texts = [document.page_content for document in items]
        except AttributeError:
            raise InvalidTypeError("documents must be Documents: add_texts takes strings") from None
        rows = cls.of_texts(texts, [document.metadata for document in items], ids, options)
        merged = [document.id or None for document in items]
        if rows.ids is not None:
            merged = [
                own if id_ is None else id_ for id_, own in zip(rows.ids, merged, strict=True)
            ]
        return rows._replace(ids=None if merged.count(None) == len(merged) else merged)


def with_vectors(*args: Any, **kwargs: Any) -> tuple[Rows, Any]:
    """Read the arguments of `add_embeddings`, in FAISS's form or in PGVector's."""
    if not args:
        return (_paired if "text_embeddings" in kwargs else _apart)(**kwargs)
    first = listed(args[0], "the first argument")
    apart = "embeddings" in kwargs or (isinstance(first[0], str) if first else len(args) > 3)
    return (_apart if apart else _paired)(first, *args[1:], **kwargs)


def _paired(
    text_embeddings: object, metadatas: object = None, ids: object = None, **options: Any
) -> tuple[Rows, Any]:
    pairs = listed(text_embeddings, "text_embeddings")
    try:
        texts, vectors = [text for text, _ in pairs], [vector for _, vector in pairs]
    except (TypeError, ValueError):
        raise InvalidTypeError("text_embeddings must be a list of (text, vector) pairs") from None
    return Rows.of_texts(texts, metadatas, ids, options), vectors


def _apart(
    texts: object = None,
    embeddings: object = None,
    metadatas: object = None,
    ids: object = None,
    **options: Any,
) -> tuple[Rows, Any]:
    return Rows.of_texts(texts, metadatas, ids, options), embeddings
