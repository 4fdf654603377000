"""An encrypted, per-user vector store for retrieval-augmented generation."""

from privrag.area import Area
from privrag.crypto.credentials import KMS, Credential, Key, Passphrase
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
from privrag.group import Group
from privrag.knowledge_base import KnowledgeBase
from privrag.private import PrivateVault
from privrag.results import Chunk, GroupName, Hit
from privrag.search.filters import Check, Condition, Filter, Join
from privrag.search.sources import Corpus
from privrag.vault import Vault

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
