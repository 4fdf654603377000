"""Credentials, and the trapdoors that they seal."""

import base64
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hmac import compare_digest
from typing import ClassVar, NamedTuple, Self, TypeAlias

from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from privrag import codec
from privrag.crypto import sealing
from privrag.errors import IntegrityError, InvalidTypeError, InvalidValueError, KMSError
from privrag.opaque import Opaque

Binding: TypeAlias = Mapping[str, str]
"""Names the vault or collection that a trapdoor belongs to. It holds no user name."""


class Credential(Opaque, ABC):
    """What opens a vault or a knowledge base: a `Key`, a `Passphrase` or a `KMS`."""

    __slots__ = ()
    _kind: ClassVar[bytes]

    @abstractmethod
    def _new_key(self, binding: Binding) -> tuple[bytes, bytes]:
        """A header to store in the clear, and the sealing key that goes with it."""

    @abstractmethod
    def _key_for(self, unverified_header: bytes, binding: Binding) -> bytes | None:
        """The sealing key for a stored header, or None if it is not this credential's."""

    def _fingerprint(self) -> bytes | None:
        """Something that only this credential yields, if that is safe to keep in memory."""
        return None

    def _spend_a_try(self, binding: Binding) -> None:
        """Take as long as a failed attempt does, so that an unknown user looks like a known one."""


def checked(credential: object) -> Credential:
    if not isinstance(credential, Credential):
        raise InvalidTypeError(
            f"a credential must be a Key, a Passphrase or a KMS, not {type(credential).__name__}: "
            "use Key.parse(text) or Passphrase(text)"
        )
    return credential


def _context(prefix: bytes, binding: Binding) -> bytes:
    pairs = (codec.utf8(part) for pair in sorted(binding.items()) for part in pair)
    return sealing.context("trapdoor", prefix, *pairs)


def make_trapdoor(credential: Credential, secret: bytes, binding: Binding) -> bytes:
    header, key = credential._new_key(binding)
    prefix = credential._kind + len(header).to_bytes(2) + header
    return prefix + sealing.seal(key, secret, _context(prefix, binding))


def open_first(
    credential: Credential, trapdoors: list[bytes], binding: Binding
) -> tuple[bytes, bytes] | None:
    """The first trapdoor that the credential opens, and the secret in it.

    A KMS that fails on one trapdoor may yet open the next, so its error waits until the end.
    """
    of_its_kind = [trapdoor for trapdoor in trapdoors if trapdoor[:1] == credential._kind]
    if not of_its_kind:
        credential._spend_a_try(binding)
    failure = None
    for trapdoor in of_its_kind:
        end = 3 + int.from_bytes(trapdoor[1:3])
        try:
            if key := credential._key_for(trapdoor[3:end], binding):
                context = _context(trapdoor[:end], binding)
                return trapdoor, bytes(sealing.unseal(key, trapdoor[end:], context))
        except IntegrityError:
            continue
        except KMSError as error:
            failure = failure or error
    if failure:
        raise failure
    return None


class Key(Credential):
    """256 random bits. Make one with `Key.generate()`, and keep `key.export()` somewhere safe."""

    __slots__ = ("_secret",)
    _kind = b"K"
    _PREFIX = "privrag-key-"

    def __init__(self, secret: bytes) -> None:
        if not isinstance(secret, bytes) or len(secret) != sealing.KEY_BYTES:
            raise InvalidValueError("a key is 32 random bytes: use Key.generate() or Key.parse()")
        self._secret = secret

    @classmethod
    def generate(cls) -> Self:
        return cls(sealing.new_key())

    def export(self) -> str:
        """The secret itself as text, with a prefix and a checksum."""
        checksum = sealing.digest(self._PREFIX.encode(), self._secret)[:3]
        return self._PREFIX + base64.b32encode(self._secret + checksum).decode().lower()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what `export` wrote. Case, surrounding space and a byte order mark are ignored."""
        if not isinstance(text, str):
            raise InvalidTypeError(f"a key's text must be a string, not {type(text).__name__}")
        text = text.lstrip("\ufeff").strip().lower()
        if not re.fullmatch(cls._PREFIX + "[a-z2-7]{56}", text):
            raise InvalidValueError(
                f"this is not a key: a key is '{cls._PREFIX}' and then 56 letters and digits"
            )
        key = cls(base64.b32decode(text.removeprefix(cls._PREFIX).upper())[: sealing.KEY_BYTES])
        if not compare_digest(key.export(), text):
            raise InvalidValueError("the key's checksum is wrong: it was mistyped or damaged")
        return key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and compare_digest(self._secret, other._secret)

    def __hash__(self) -> int:
        return hash(self._fingerprint())

    def _fingerprint(self) -> bytes:
        return sealing.digest(b"privrag fingerprint", self._secret)

    def _new_key(self, binding: Binding) -> tuple[bytes, bytes]:
        return b"", self._secret

    def _key_for(self, unverified_header: bytes, binding: Binding) -> bytes:
        return self._secret


class _Profile(NamedTuple):
    code: bytes
    passes: int
    kibibytes: int


_PROFILES = {
    "interactive": _Profile(b"\x01", passes=3, kibibytes=64 << 10),
    "sensitive": _Profile(b"\x02", passes=4, kibibytes=512 << 10),
}


class Passphrase(Credential):
    """A secret that a person remembers, stretched with Argon2id.

    `profile` sets the cost of new trapdoors: "interactive" (64 MiB) or "sensitive" (512 MiB).
    Unlocking uses the profile that the trapdoor was made with.
    """

    __slots__ = ("_profile", "_secret")
    _kind = b"P"
    _SALT = 16

    def __init__(self, text: str, profile: str = "interactive") -> None:
        if not isinstance(text, str):
            raise InvalidTypeError(f"a passphrase must be a string, not {type(text).__name__}")
        if not text:
            raise InvalidValueError("a passphrase must not be empty")
        if not isinstance(profile, str) or profile not in _PROFILES:
            raise InvalidValueError(f"profile must be one of: {', '.join(_PROFILES)}")
        self._secret = codec.utf8(unicodedata.normalize("NFKC", text))
        self._profile = _PROFILES[profile]

    def _stretch(self, profile: _Profile, salt: bytes) -> bytes:
        return Argon2id(
            salt=salt,
            length=sealing.KEY_BYTES,
            iterations=profile.passes,
            lanes=4,
            memory_cost=profile.kibibytes,
        ).derive(self._secret)

    def _new_key(self, binding: Binding) -> tuple[bytes, bytes]:
        salt = os.urandom(self._SALT)
        return self._profile.code + salt, self._stretch(self._profile, salt)

    def _key_for(self, unverified_header: bytes, binding: Binding) -> bytes | None:
        code, salt = unverified_header[:1], unverified_header[1:]
        for profile in _PROFILES.values():
            if profile.code == code and len(salt) == self._SALT:
                return self._stretch(profile, salt)
        return None

    def _spend_a_try(self, binding: Binding) -> None:
        self._new_key(binding)


@contextmanager
def _as_kms_error() -> Iterator[None]:
    try:
        yield
    except KMSError:
        raise
    except Exception as error:  # its message is not ours to vouch for
        raise KMSError(f"the KMS failed with {type(error).__name__}") from error


class KMS(Credential):
    """A key that stays in a key management service. A subclass implements two methods.

    Both raise `KMSError` when the service is unreachable, overloaded or refuses the caller.
    """

    __slots__ = ()
    _kind = b"M"
    _MAX_CIPHERTEXT = 6144

    @abstractmethod
    def encrypt(self, plaintext: bytes, context: Mapping[str, str]) -> bytes:
        """Encrypt 32 bytes, bound to the context."""

    @abstractmethod
    def decrypt(self, ciphertext: bytes, context: Mapping[str, str]) -> bytes | None:
        """The plaintext, or None if the service says that this key or context does not fit."""

    def _new_key(self, binding: Binding) -> tuple[bytes, bytes]:
        key = sealing.new_key()
        with _as_kms_error():
            header = self.encrypt(key, dict(binding))
        # This may become the only way in, so prove that it works before anything rests on it.
        if not isinstance(header, bytes) or self._key_for(header, binding) != key:
            raise KMSError(
                f"the KMS must encrypt to at most {self._MAX_CIPHERTEXT} bytes that it can decrypt"
            )
        return header, key

    def _key_for(self, unverified_header: bytes, binding: Binding) -> bytes | None:
        if not 0 < len(unverified_header) <= self._MAX_CIPHERTEXT:
            return None
        with _as_kms_error():
            key = self.decrypt(unverified_header, dict(binding))
        return key if isinstance(key, bytes) and len(key) == sealing.KEY_BYTES else None

    def _spend_a_try(self, binding: Binding) -> None:
        self._key_for(b"privrag: no such trapdoor", binding)
