"""Every error that privrag raises. No message holds a key, a text or a metadata value."""


class PrivRAGError(Exception):
    """The base of all privrag errors."""


class AuthenticationError(PrivRAGError):
    """The credential opens nothing here. A wrong credential and an unknown user look alike."""


class AccessError(PrivRAGError):
    """A group's roster does not allow this."""


class IntegrityError(PrivRAGError):
    """Stored data does not verify."""


class RollbackError(IntegrityError):
    """The database holds an older state than this client has already seen."""


class FormatError(PrivRAGError):
    """The database is not a knowledge base in a format that this version reads."""


class NotFoundError(PrivRAGError):
    """The knowledge base, user, member or credential does not exist."""


class AlreadyExistsError(PrivRAGError):
    """The knowledge base, vault, group or credential label is taken."""


class ClosedError(PrivRAGError):
    """The handle has ended; open the knowledge base or unlock the vault again."""


class StorageError(PrivRAGError):
    """The database, the state folder or the model's files could not be reached, read or written."""


class KMSError(PrivRAGError):
    """The key management service gave no answer. This says nothing about the key."""


class InvalidValueError(PrivRAGError, ValueError):
    """An argument has a value that privrag cannot use."""


class InvalidTypeError(PrivRAGError, TypeError):
    """An argument has a type that privrag cannot use."""


class MissingExtraError(PrivRAGError, ImportError):
    """An optional dependency is not installed."""
