"""A user's key pairs: one to receive group keys, one to sign rosters and the pair that follows."""

from collections.abc import Sequence
from itertools import dropwhile, pairwise
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import ed25519, mlkem, x25519

from privrag.crypto import sealing
from privrag.errors import IntegrityError

_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class Identity(NamedTuple):
    """The public keys (Ed25519, X25519, ML-KEM-768), signed by the identity before them."""

    public: bytes
    endorsement: bytes

    @property
    def pin(self) -> bytes:
        return sealing.digest(self.public)


def _private_keys(
    seed: bytes,
) -> tuple[ed25519.Ed25519PrivateKey, x25519.X25519PrivateKey, mlkem.MLKEM768PrivateKey]:
    material = sealing.derive(seed, b"", b"Identity", 128)
    return (
        ed25519.Ed25519PrivateKey.from_private_bytes(material[:32]),
        x25519.X25519PrivateKey.from_private_bytes(material[32:64]),
        mlkem.MLKEM768PrivateKey.from_seed_bytes(material[64:]),
    )


def identity_of(seed: bytes, previous_seed: bytes | None = None) -> Identity:
    public = b"".join(key.public_key().public_bytes_raw() for key in _private_keys(seed))
    endorsement = sign(previous_seed, sealing.context("identity", public)) if previous_seed else b""
    return Identity(public, endorsement)


def sign(seed: bytes, message: bytes) -> bytes:
    return _private_keys(seed)[0].sign(message)


def signed(signer: Identity, signature: bytes, message: bytes) -> bool:
    try:
        ed25519.Ed25519PublicKey.from_public_bytes(signer.public[:32]).verify(signature, message)
    except (ValueError, InvalidSignature):
        return False
    return True


def follow(pin: bytes, identities: Sequence[Identity]) -> Identity:
    """The newest identity, provided that an unbroken line of endorsements leads to it."""
    line = list(dropwhile(lambda identity: identity.pin != pin, identities))
    if not line or not all(
        signed(older, newer.endorsement, sealing.context("identity", newer.public))
        for older, newer in pairwise(line)
    ):
        raise IntegrityError("a user's public key is not the one that the group has pinned")
    return line[-1]


def wrap(key: bytes, identity: Identity, context: bytes) -> bytes:
    try:
        recipient = hpke.MLKEM768X25519PublicKey(
            mlkem.MLKEM768PublicKey.from_public_bytes(identity.public[64:]),
            x25519.X25519PublicKey.from_public_bytes(identity.public[32:64]),
        )
        return _SUITE.encrypt(key, recipient, context)
    except ValueError:
        raise IntegrityError("a member's public key is malformed") from None


def unwrap(wrapped: bytes, seed: bytes, context: bytes) -> bytes:
    _, classical, post_quantum = _private_keys(seed)
    try:
        recipient = hpke.MLKEM768X25519PrivateKey(post_quantum, classical)
        return _SUITE.decrypt(wrapped, recipient, context)
    except InvalidTag:
        raise IntegrityError("the grant in the group's roster does not verify") from None
