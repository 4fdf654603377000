"""Credentials that stay in AWS KMS or HashiCorp Vault. Each works through the caller's client."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from privrag import inputs
from privrag.crypto.credentials import KMS
from privrag.errors import InvalidTypeError, KMSError

__all__ = ["AWSKMS", "VaultTransit"]


def _failure(service: str, action: str, error: Exception) -> KMSError:
    cause = " ".join(str(error).split())
    return KMSError(f"{service} could not {action}: {type(error).__name__}: {cause}")


class AWSKMS(KMS):
    """A symmetric key in AWS KMS. `client` is `boto3.client("kms")`; `key_id` is an id or ARN.

    The client needs the permissions `kms:Encrypt` and `kms:Decrypt`.
    """

    __slots__ = ("_client", "_key_id")
    _DOES_NOT_FIT = ("InvalidCiphertextException", "IncorrectKeyException")

    def __init__(self, client: Any, key_id: str) -> None:
        if not hasattr(client, "generate_data_key"):
            raise InvalidTypeError(
                f'client must be boto3.client("kms"), not {type(client).__name__}'
            )
        self._client = client
        self._key_id = inputs.name(key_id, "key_id")

    def encrypt(self, plaintext: bytes, context: Mapping[str, str]) -> bytes:
        try:
            answer = self._client.encrypt(
                KeyId=self._key_id, Plaintext=plaintext, EncryptionContext=dict(context)
            )
        except Exception as error:
            raise _failure("AWS KMS", "encrypt", error) from error
        return bytes(answer["CiphertextBlob"])

    def decrypt(self, ciphertext: bytes, context: Mapping[str, str]) -> bytes | None:
        try:
            # Without KeyId, AWS would use whichever key the ciphertext names: another tenant's too.
            answer = self._client.decrypt(
                KeyId=self._key_id, CiphertextBlob=ciphertext, EncryptionContext=dict(context)
            )
        except Exception as error:
            response = getattr(error, "response", None) or {}
            if response.get("Error", {}).get("Code") in self._DOES_NOT_FIT:
                return None
            raise _failure("AWS KMS", "decrypt", error) from error
        return bytes(answer["Plaintext"])


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


class VaultTransit(KMS):
    """An AEAD key in HashiCorp Vault's transit engine. `client` is an `hvac.Client`.

    The token needs `update` on `<mount_point>/encrypt/<key_name>` and `.../decrypt/<key_name>`.
    """

    __slots__ = ("_client", "_key")
    _DOES_NOT_FIT = ("message authentication failed", "invalid ciphertext")

    def __init__(self, client: Any, key_name: str, mount_point: str = "transit") -> None:
        if not hasattr(getattr(client, "secrets", None), "transit"):
            raise InvalidTypeError(f"client must be an hvac.Client, not {type(client).__name__}")
        self._client = client
        self._key = {
            "name": inputs.name(key_name, "key_name"),
            "mount_point": inputs.name(mount_point, "mount_point").strip("/"),
        }

    def _arguments(self, context: Mapping[str, str]) -> dict[str, str]:
        # A derived key demands `context`. Any other ignores it, and binds only `associated_data`.
        bound = _base64(json.dumps(dict(context), sort_keys=True, separators=(",", ":")).encode())
        return {**self._key, "context": bound, "associated_data": bound}

    def encrypt(self, plaintext: bytes, context: Mapping[str, str]) -> bytes:
        try:
            answer = self._client.secrets.transit.encrypt_data(
                plaintext=_base64(plaintext), **self._arguments(context)
            )
            return str.encode(answer["data"]["ciphertext"])
        except Exception as error:
            raise _failure("Vault transit", "encrypt", error) from error

    def decrypt(self, ciphertext: bytes, context: Mapping[str, str]) -> bytes | None:
        try:
            answer = self._client.secrets.transit.decrypt_data(
                ciphertext=ciphertext.decode("ascii", "replace"), **self._arguments(context)
            )
            return b64decode(answer["data"]["plaintext"])
        except Exception as error:
            # A missing key and a retired key version have the same status, so go by the words.
            reasons = " ".join(getattr(error, "errors", None) or ())
            if any(words in reasons for words in self._DOES_NOT_FIT):
                return None
            raise _failure("Vault transit", "decrypt", error) from error
