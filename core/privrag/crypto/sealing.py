"""The one primitive that seals everything: HKDF-SHA256, AES-256-CBC, then HMAC-SHA256."""

import hashlib
import hmac
import os
from functools import partial

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from privrag.errors import IntegrityError

KEY_BYTES = 32
_SALT, _BLOCK, _TAG, _LENGTH = 32, 16, 32, 4
_HEADER = _SALT + _BLOCK
_SHA256 = hashes.SHA256()


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


def new_address() -> bytes:
    """A random identifier for a vault, an area or a page."""
    return os.urandom(16)


def digest(*parts: bytes) -> bytes:
    """SHA-256 of the parts, joined."""
    return hashlib.sha256(b"".join(parts)).digest()


def keyed_digest(key: bytes, message: bytes) -> bytes:
    mac = HMAC(key, _SHA256)
    mac.update(message)
    return mac.finalize()


def derive(key: bytes, salt: bytes, info: bytes, length: int = KEY_BYTES) -> bytes:
    return HKDF(_SHA256, length, salt, info).derive(key)


def frame(*parts: bytes) -> bytes:
    """Join the parts so that no other parts give the same bytes."""
    return b"".join([len(part).to_bytes(4) + part for part in parts])


def context(purpose: str, *parts: bytes) -> bytes:
    """What a box is for and where it belongs. A box opens only in the context that sealed it."""
    return frame(b"privrag/1", purpose.encode(), *parts)


def padded_length(length: int) -> int:
    """Padmé, in whole blocks: a size shows only its leading bits and grows by at most 12%."""
    exponent = length.bit_length() - 1
    step = max(_BLOCK, 1 << max(0, exponent - exponent.bit_length()))
    return -(-length // step) * step


def tag_of(box: bytes) -> bytes:
    """The box's MAC, which stands for the whole box once it has been checked."""
    return box[-_TAG:]


def _mac(key: bytes, context: bytes) -> HMAC:
    mac = HMAC(key, _SHA256)
    mac.update(len(context).to_bytes(4) + context)
    return mac


def seal(key: bytes, plaintext: bytes | memoryview, context: bytes) -> bytes:
    header = os.urandom(_HEADER)
    keys = derive(key, header[:_SALT], b"Seal", 2 * KEY_BYTES)
    size = len(plaintext)
    padding = size.to_bytes(_LENGTH).rjust(padded_length(size + _LENGTH) - size, b"\0")
    encryptor = Cipher(algorithms.AES256(keys[:KEY_BYTES]), modes.CBC(header[_SALT:])).encryptor()
    parts = (header, encryptor.update(plaintext), encryptor.update(padding))
    mac = _mac(keys[KEY_BYTES:], context)
    for part in parts:
        mac.update(part)
    return b"".join((*parts, mac.finalize()))


class Unverified:
    """`unseal` in two steps: call `absorb` once, on any thread, and then `open`."""

    __slots__ = ("_box", "_key", "_mac", "absorb")

    def __init__(self, key: bytes, box: bytes, context: bytes) -> None:
        keys = derive(key, box[:_SALT], b"Seal", 2 * KEY_BYTES)
        self._box, self._key, self._mac = box, keys[:KEY_BYTES], _mac(keys[KEY_BYTES:], context)
        self.absorb = partial(self._mac.update, memoryview(box)[:-_TAG])

    def open(self, room: memoryview | None = None) -> memoryview:
        """The plaintext, at the start of `room` if the whole box would fit there."""
        box = self._box
        size = len(box) - _HEADER - _TAG
        genuine = hmac.compare_digest(self._mac.finalize(), tag_of(box))
        if not genuine or size < _BLOCK or size % _BLOCK:
            raise IntegrityError("stored data does not verify: the database was altered or damaged")
        padded = room if room and len(room) >= len(box) else memoryview(bytearray(len(box)))
        cipher = Cipher(algorithms.AES256(self._key), modes.CBC(box[_SALT:_HEADER]))
        cipher.decryptor().update_into(memoryview(box)[_HEADER:-_TAG], padded)
        return padded[: int.from_bytes(padded[size - _LENGTH : size])]


def unseal(key: bytes, box: bytes, context: bytes) -> memoryview:
    unverified = Unverified(key, box, context)
    unverified.absorb()
    return unverified.open()
