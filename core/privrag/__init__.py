"""An encrypted, per-user vector store for retrieval-augmented generation."""

from importlib import import_module
from typing import TYPE_CHECKING

from privrag.errors import (
    AccessError,
    AlreadyExistsError,
    AuthenticationError,
    ClosedError,
    FormatError,
    IntegrityError,
    InvalidTypeError,
    InvalidValueError,
    KMSError,
    MissingExtraError,
    NotFoundError,
    PrivRAGError,
    RollbackError,
    StorageError,
)

# NumPy and FAISS load when a name is first used, so that the command's help comes at once.
_MODULES = {
    "area": ["Area"],
    "crypto.credentials": ["KMS", "Credential", "Key", "Passphrase"],
    "group": ["Group"],
    "knowledge_base": ["KnowledgeBase"],
    "private": ["PrivateVault"],
    "results": ["Chunk", "GroupName", "Hit"],
    "search.filters": ["Check", "Condition", "Filter", "Join"],
    "search.sources": ["Corpus"],
    "vault": ["Vault"],
}

if TYPE_CHECKING:
    from privrag.area import Area
    from privrag.crypto.credentials import KMS, Credential, Key, Passphrase
    from privrag.group import Group
    from privrag.knowledge_base import KnowledgeBase
    from privrag.private import PrivateVault
    from privrag.results import Chunk, GroupName, Hit
    from privrag.search.filters import Check, Condition, Filter, Join
    from privrag.search.sources import Corpus
    from privrag.vault import Vault
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"privrag.{module}"), name)
                return value
        raise AttributeError(f"module 'privrag' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "KMS",
    "AccessError",
    "AlreadyExistsError",
    "Area",
    "AuthenticationError",
    "Check",
    "Chunk",
    "ClosedError",
    "Condition",
    "Corpus",
    "Credential",
    "Filter",
    "FormatError",
    "Group",
    "GroupName",
    "Hit",
    "IntegrityError",
    "InvalidTypeError",
    "InvalidValueError",
    "Join",
    "KMSError",
    "Key",
    "KnowledgeBase",
    "MissingExtraError",
    "NotFoundError",
    "Passphrase",
    "PrivRAGError",
    "PrivateVault",
    "RollbackError",
    "StorageError",
    "Vault",
]
