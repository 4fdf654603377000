"""What the knowledge bases in v1/ hold. They are frozen, so these values must never change."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

FIXTURES = Path(__file__).parent / "v1"

# For tests only: each key is one byte, repeated.
KEYS = {
    "master": "privrag-key-aeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeatftzf",
    "alice": "privrag-key-aibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibmhy5y",
    "bob": "privrag-key-ambqgaydambqgaydambqgaydambqgaydambqgaydambqgaydambyztyh",
    "carol": "privrag-key-aqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqce5cr5",
    "erin": "privrag-key-aucqkbifaucqkbifaucqkbifaucqkbifaucqkbifaucqkbifauczfnex",
}
PASSPHRASE = "for tests only: cafe\u0301 \ufb01g"  # NFKC changes both of the last words

EVERY_TYPE = {
    "str": "naïve 漢字 🙂 \0 \ud800",
    "bytes": b"\x00\xff",
    "ints": [0, -1, 2**63, 2**64 - 1, -(2**63), 2**64, -(2**70)],
    "floats": [0.1, -0.0, float("inf"), float("nan")],
    "constants": [True, False, None],
    "decimal": Decimal("1.10"),
    "uuid": UUID(int=7),
    "path": Path("letters/May.pdf"),
    "date": date(2024, 2, 29),
    "datetimes": [
        datetime(2024, 5, 6, 7, 8, 9, 10),
        datetime(2024, 5, 6, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    ],
    "times": [time(7, 8), time(7, 8, 9, 10, UTC)],
    "timedelta": timedelta(-1, 2, 3),
    "tuple": (1, ("two", date(2003, 3, 3))),
    "set": {1},
    "frozenset": frozenset({"a"}),
    "dict": {"nested": {"empty": {}}, 1: "an integer key", (2, 3): "a tuple key"},
}

# A chunk is (id, text, metadata, vector). Each list is in the order written.
VISITS = [(f"v{n}", f"Visit {n}. " + "Well. " * 25, {"n": n}, [n, 1.0, -0.5]) for n in range(16)]
DELETED = [f"v{n}" for n in range(3, 11)]
REPLACED = ("v1", "Visit 1, corrected.", {}, [0.0, 0.0, 0.0])
TYPED = ("typed", "Every type, and a lone \udfff.", EVERY_TYPE, [0.25, -2.0, 8.0])
ALICE = [VISITS[0], VISITS[2], *VISITS[11:], REPLACED, TYPED]
NOTES = {"plain": "text", "empty": b"", "typed": EVERY_TYPE}

PUBLIC = [(f"p{n}", f"Leaflet {n}. " + "Rest. " * 40, {}, [1.0, n, 0.0]) for n in range(5)]
CAROL = [("c", "Written before Carol's re-key.", {}, [0.0, 1.0, 0.0])]
ERIN = [("e", "The second user named Erin.", {}, [1.0, 1.0, 0.0])]
WARD = [
    ("w0", "By the owner.", {"by": "alice"}, [0.0, 0.0, 1.0]),
    ("w1", "By the writer.", {"by": "carol"}, [0.0, 1.0, 1.0]),
]
ROTA = {"monday": ["bob", "carol"]}

# Bob's vault is written through the adapters.
PARENTS = {"letter": b"The whole letter.\xff", "blank": b""}
RECORDS = {"hash-1": "letter.pdf", "hash-2": None}  # key -> group
CACHE = {"answer": {"values": [1, 2.5, "three"]}}
NODES = [
    ("n0", "Penicillin gave me hives.", {"year": 2024}, [1.0, 0.0, 0.5]),
    ("n1", "They went in a week.", {"year": 2025}, [0.5, 0.0, 1.0]),
]
POINTER = ("n2", "See the scans.", {}, [0.5, 0.5, 1.0])
DOCUMENTS = [(key, f"Indexed as {key}.", {}, [0.0, 0.5, 0.5]) for key in RECORDS]
BOB = [*NODES, POINTER, *DOCUMENTS]
