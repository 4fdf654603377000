"""A reader of format 1, written from docs/format.md alone. It imports nothing of privrag.

It reads SQLite, with keys and passphrases. It keeps no checkpoints.
"""

import base64
import hashlib
import hmac
import sqlite3
import unicodedata
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from uuid import UUID

import msgpack
import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric import ed25519, mlkem, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

PROFILES = {1: (3, 64), 2: (4, 512)}  # passes, MiB
EXTENSIONS = {
    1: datetime.fromisoformat,
    2: date.fromisoformat,
    3: time.fromisoformat,
    4: lambda parts: timedelta(*parts),
    5: Decimal,
    6: UUID,
    7: Path,
    8: tuple,
    9: set,
    10: frozenset,
    11: lambda digits: int(digits, 16),
}
GRANTS = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class Refused(Exception):
    """One of the format's checks failed."""


def check(holds, what):
    if not holds:
        raise Refused(what)


# Notation


def raw(value):
    return value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value


def sha(*parts):
    return hashlib.sha256(b"".join(parts)).digest()


def mac(key, message):
    return hmac.digest(key, message, "sha256")


def hkdf(key, salt, info, length=32):
    return HKDF(hashes.SHA256(), length, salt, raw(info)).derive(key)


def frame(*parts):
    return b"".join(len(part).to_bytes(4) + part for part in map(raw, parts))


def context(*parts):
    return frame("privrag/1", *parts)


def pack(value):
    return msgpack.packb(value, unicode_errors="surrogatepass")


def unpack(data):
    return msgpack.unpackb(
        data,
        ext_hook=lambda code, payload: EXTENSIONS[code](unpack(payload)),
        strict_map_key=False,
        unicode_errors="surrogatepass",
    )


# Boxes and trapdoors


def unseal(key, box, where):
    salt, iv, ciphertext, tag = box[:32], box[32:48], box[48:-32], box[-32:]
    keys = hkdf(key, salt, "Seal", 64)
    check(hmac.compare_digest(tag, mac(keys[32:], frame(where) + box[:-32])), "a box's tag")
    decryptor = Cipher(algorithms.AES(keys[:32]), modes.CBC(iv)).decryptor()
    padded = decryptor.update(ciphertext) + decryptor.finalize()
    length = int.from_bytes(padded[-4:])
    exponent = (length + 4).bit_length() - 1
    step = max(16, 2 ** (exponent - exponent.bit_length()))
    check(padded[length:-4] == bytes(-(length + 4) % step), "a box's padding")
    return padded[:length]


def parse_key(text):
    data = base64.b32decode(text.removeprefix("privrag-key-").upper())
    check(data[32:] == sha(b"privrag-key-", data[:32])[:3], "a key's checksum")
    return data[:32]


def open_trapdoor(trapdoor, credential, binding):
    """The credential is a key's 32 bytes, or a passphrase as a string."""
    end = 3 + int.from_bytes(trapdoor[1:3])
    prefix, header, key = trapdoor[:end], trapdoor[3:end], credential
    check(trapdoor[:1] == (b"P" if isinstance(credential, str) else b"K"), "a trapdoor's kind")
    if isinstance(credential, str):
        passes, size = PROFILES[header[0]]
        argon = Argon2id(
            salt=header[1:], length=32, iterations=passes, lanes=4, memory_cost=size * 1024
        )
        key = argon.derive(raw(unicodedata.normalize("NFKC", credential)))
    pairs = [part for pair in sorted(binding.items()) for part in pair]
    return unseal(key, trapdoor[end:], context("trapdoor", prefix, *pairs))


# Identities


def identity(seed):
    """Returns the public keys, and the private key that opens grants."""
    secret = hkdf(seed, b"", "Identity", 128)
    signing = ed25519.Ed25519PrivateKey.from_private_bytes(secret[:32])
    curve = x25519.X25519PrivateKey.from_private_bytes(secret[32:64])
    lattice = mlkem.MLKEM768PrivateKey.from_seed_bytes(secret[64:])
    public = b"".join(key.public_key().public_bytes_raw() for key in (signing, curve, lattice))
    return public, hpke.MLKEM768X25519PrivateKey(lattice, curve)


def check_signature(public, signature, message):
    try:
        ed25519.Ed25519PublicKey.from_public_bytes(public[:32]).verify(signature, message)
    except InvalidSignature:
        raise Refused("a signature") from None


def check_endorsements(identities):
    for (earlier, _), (later, endorsement) in pairwise(identities):
        check_signature(earlier, endorsement, context("identity", later))


# Vaults


@dataclass(repr=False)
class Vault:
    key: bytes
    entry: dict
    head: dict
    chunks: list  # (id, text, metadata, vector), in the order written
    areas: dict  # name -> key -> value
    pages: dict  # name -> the number of records in each page


class Reader:
    def __init__(self, path, master, collection="default"):
        with closing(sqlite3.connect(path)) as database:
            database.row_factory = sqlite3.Row
            check(database.execute("PRAGMA application_id").fetchone()[0] == 0x70524147, "the file")
            database.execute("BEGIN")
            self.tables = {
                name: database.execute(f"SELECT * FROM privrag_{name}").fetchall()
                for name in ("stores", "directory", "heads", "history", "pages")
            }
        row = self.row("stores", collection=raw(collection))
        check(row["format"] == 1, "the format number")
        binding = {"privrag:collection": sha(raw(collection)).hex()}
        root = unpack(open_trapdoor(row["sealed"], master, binding))
        self.naming_key, self.secret, self.era, self.lineage = root
        check(self.lineage[-1] == sha(self.secret), "the lineage")

    def rows(self, table, **where):
        return [row for row in self.tables[table] if all(row[k] == where[k] for k in where)]

    def row(self, table, **where):
        rows = self.rows(table, **where)
        check(len(rows) == 1, f"a row of {table} is missing")
        return rows[0]

    def entry(self, kind, *names):
        subject = kind + mac(self.naming_key, frame(kind, *names))
        locator = kind + mac(hkdf(self.secret, b"", "LocatorKey"), subject)
        box = self.row("directory", locator=locator)["sealed"]
        plaintext = unseal(hkdf(self.secret, b"", "EntryKey"), box, context("entry", locator))
        entry = unpack(plaintext)
        check(entry["subject"] == subject, "an entry's subject")
        check(pack(entry) == plaintext, "an entry's encoding")
        check_endorsements(entry["identities"])
        return entry

    def public(self):
        return self.vault(self.entry(b"P"), hkdf(self.secret, b"", "PublicKey"))

    def user(self, name, credential):
        entry = self.entry(b"U", name)
        vault, subject = entry["vault"], entry["subject"]
        check(vault, "the vault is erased")
        binding = {"privrag:user": sha(subject, vault).hex(), "privrag:vault": vault.hex()}
        for trapdoor in entry["trapdoors"].values():
            try:
                secret = open_trapdoor(trapdoor, credential, binding)
            except Refused:
                continue
            check(secret[32:] == vault + subject, "a trapdoor's vault")
            user = self.vault(entry, secret[:32])
            derived = [identity(seed)[0] for seed in user.head["seeds"]]
            check(derived == [public for public, _ in entry["identities"]], "the identities")
            return user
        raise Refused("no trapdoor opens")

    def group_entry(self, owner, name):
        entry = self.entry(b"G", owner, name)
        check(entry["vault"], "the vault is erased")
        first, last = entry["identities"][0][0], entry["identities"][-1][0]
        tie = context("group", entry["subject"], entry["generation"].to_bytes(8), sha(first))
        check(entry["vault"] == sha(tie)[:16], "a group's vault")
        signed = context("roster", sha(pack(entry | {"signature": b""})))
        check_signature(last, entry["signature"], signed)
        return entry

    def group_as_owner(self, owner, name):
        entry = self.group_entry(owner.entry["name"], name)
        where = context("owner", sha(pack(entry | {"owner_box": b"", "signature": b""})))
        return self.vault(entry, unseal(owner.key, entry["owner_box"], where))

    def group_as_member(self, member, owner, name):
        entry, subject = self.group_entry(owner, name), member.entry["subject"]
        seats = [seat for seat in entry["roster"] if seat[:2] == [subject, member.entry["vault"]]]
        check(seats, "not a member")
        _, _, pin, _, grant = seats[0]
        private = {sha(public): key for public, key in map(identity, member.head["seeds"])}
        check(pin in private, "a member's pin")
        info = context("grant", entry["vault"], entry["subject"], subject)
        try:
            return self.vault(entry, GRANTS.decrypt(grant, private[pin], info))
        except InvalidTag:
            raise Refused("a grant") from None

    def head(self, entry, key):
        vault = entry["vault"]
        row = self.row("heads", vault=vault)
        where = context("head", vault, entry["scheme"], entry["subject"])
        head = unpack(unseal(key, row["sealed"], where))
        check(row["tag"] == row["sealed"][-32:], "a head's tag")
        check(head["entry"] == sha(pack(entry)), "a head's entry")
        history = sorted((r["version"], r["tag"]) for r in self.rows("history", vault=vault))
        check(history[-1:] == [(head["version"], row["tag"])], "the newest head")
        past = bytes(32)
        for _, tag in history[:-1]:
            past = sha(past, tag)
        check(past == head["past"], "the history")
        return head

    def vault(self, entry, key):
        vault = Vault(key, entry, self.head(entry, key), [], {}, {})
        for name, area in vault.head["areas"].items():
            origin, dimension, count, next_serial, listing, digest = area
            tags, pages = zip(*self.pages(entry, key, origin, listing, dimension), strict=True)
            check(sha(*tags) == digest, "an area's digest")
            records = sorted((record for page in pages for record in page), key=lambda r: r[0])
            check(len({fields[0] for _, fields, _ in records}) == len(records) == count, "a count")
            check(records[-1][0] < next_serial, "a serial number")
            vault.pages[name] = [len(page) for page in pages]
            if name:
                vault.areas[name] = dict(fields for _, fields, _ in records)
            else:
                vault.chunks = [(*fields, vector) for _, fields, vector in records]
        return vault

    def pages(self, entry, key, origin, listing, dimension):
        """Yields each page's tag and records."""
        vault, chained = entry["vault"], entry["scheme"] == "chain"
        if chained:
            key, count = hkdf(key, vault + origin, "InitKey"), int.from_bytes(listing)
        else:
            key, count = hkdf(key, vault, "PageKey"), len(listing) // 16
        area, address = context("page", vault, entry["scheme"], origin), origin
        for number in range(count):
            if not chained:
                address = listing[16 * number : 16 * number + 16]
            row = self.row("pages", vault=vault, address=address)
            vectors, texts = (
                unseal(key, row[part], area + frame(address, part)) for part in ("vectors", "texts")
            )
            if chained:
                link = unseal(key, row["link"], area + frame(address, "link"))
                next_key = hkdf(key, vault + origin, "NextKey")
                check(link[:64] == next_key + sha(key), "a link")
                key, address = next_key, link[64:]
            else:
                check(not row["link"], "a link")
            tag = sha(row["link"][-32:], row["vectors"][-32:], row["texts"][-32:])
            yield tag, split_page(vectors, texts, dimension)


def split_page(vectors, texts, dimension):
    """Returns each record's serial number, fields and vector."""
    n, rest = divmod(len(vectors), 4 * dimension + 12)
    check(rest == 0 and 4 * n * dimension <= 2**20, "a page's size")
    rows = np.frombuffer(vectors, "<f4", n * dimension).reshape(n, dimension)
    serials = np.frombuffer(vectors, "<i8", n, rows.nbytes)
    ends = [0, *np.frombuffer(vectors, "<u4", n, rows.nbytes + serials.nbytes).tolist()]
    check(ends[-1] == len(texts), "the end of a page's texts")
    fields = [unpack(texts[start:end]) for start, end in pairwise(ends)]
    return list(zip(serials.tolist(), fields, rows.tolist(), strict=True))
