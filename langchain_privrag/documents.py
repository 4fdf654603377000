"""Chunks and hits as LangChain's Documents."""

from collections.abc import Iterable
from typing import Any

from langchain_core.documents import Document

from privrag import Hit

HIDDEN = "_privrag_"
"""Metadata keys with this prefix are the LlamaIndex adapter's bookkeeping."""
SOURCE = "privrag_source"


def is_hidden(key: object) -> bool:
    return isinstance(key, str) and key.startswith(HIDDEN)


def document(id_: str, text: str, metadata: dict[str, Any]) -> Document:
    """Built the way unpickling builds one: validating what the vault checked costs every hit."""
    try:
        suspect = HIDDEN in "".join(metadata)
    except TypeError:  # a key is not a string
        suspect = True
    if suspect:
        metadata = {key: value for key, value in metadata.items() if not is_hidden(key)}
    result = Document.__new__(Document)
    result.__setstate__(
        {
            "__dict__": {"id": id_, "metadata": metadata, "page_content": text, "type": "Document"},
            "__pydantic_fields_set__": {"id", "metadata", "page_content"},
            "__pydantic_extra__": None,
            "__pydantic_private__": None,
        }
    )
    return result


def documents(hits: Iterable[Hit], own: str) -> list[Document]:
    """Hits from anywhere but the source named `own` are marked."""
    return [
        document(
            hit.id,
            hit.text,
            hit.metadata if hit.source == own else {**hit.metadata, SOURCE: hit.source},
        )
        for hit in hits
    ]
