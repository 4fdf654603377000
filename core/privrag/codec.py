"""Values to bytes and back: MessagePack, with extension types for what it lacks."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import msgpack
import numpy as np

from privrag import limits
from privrag.errors import InvalidTypeError, InvalidValueError

PLAIN = frozenset({str, int, float, bool, type(None), bytes})
_SEQUENCES = (list, tuple, set, frozenset)

# Code: the type, how it becomes a simpler value, and the way back. A datetime is also a date, so
# it comes first.
_EXTENSIONS: dict[int, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    1: (datetime, datetime.isoformat, datetime.fromisoformat),
    2: (date, date.isoformat, date.fromisoformat),
    3: (time, time.isoformat, time.fromisoformat),
    4: (timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda v: timedelta(*v)),
    5: (Decimal, str, Decimal),
    6: (UUID, str, UUID),
    7: (PurePath, str, Path),
    8: (tuple, list, tuple),
    9: (set, list, set),
    10: (frozenset, list, frozenset),
    11: (int, hex, partial(int, base=16)),
}
_BASES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    float: float,
    bytes: bytes,
    list: list,
    Mapping: dict,
}


def _simplify(value: Any) -> Any:
    if isinstance(value, Enum):
        return _simplified(value.value)
    if isinstance(value, np.generic | np.ndarray):
        if value.dtype.kind in "mM":
            value = value.astype(f"{value.dtype.kind}8[us]")
        return _simplified(value.tolist() if value.dtype != np.longdouble else float(value))
    if isinstance(value, int) and type(value) is not int:
        return _simplified(int(value))
    if isinstance(value, datetime) and value != value:  # pandas's NaT
        return None
    for code, (kind, encode, _) in _EXTENSIONS.items():
        if isinstance(value, kind):
            return msgpack.ExtType(code, pack(encode(value)))
    for kind, convert in _BASES.items():
        if isinstance(value, kind):
            return convert(value)
    raise _unsupported(value)


def _simplified(value: Any) -> Any:
    """MessagePack asks for a simpler value only once, so finish the job."""
    kind = type(value)
    native = -(2**63) <= value < 2**64 if kind is int else kind in PLAIN or kind in (list, dict)
    return value if native else _simplify(value)


def _unsupported(value: object) -> InvalidTypeError:
    return InvalidTypeError(
        f"a value of type {type(value).__name__} cannot be stored: use strings, numbers, bytes, "
        "None, dates, times, UUIDs, paths, and lists, tuples, sets or dicts of those"
    )


def _restore(code: int, data: bytes) -> Any:
    return _EXTENSIONS[code][2](unpack(data))


def packer() -> Callable[[Any], bytes]:
    """An encoder for many values in one thread."""
    return msgpack.Packer(default=_simplify, strict_types=True, unicode_errors="surrogatepass").pack


def pack(value: Any) -> bytes:
    return packer()(value)


def unpack(data: bytes | memoryview) -> Any:
    """Decode bytes that have already been authenticated."""
    return msgpack.unpackb(
        data, ext_hook=_restore, unicode_errors="surrogatepass", strict_map_key=False
    )


def check_nesting(value: object) -> None:
    """Refuse a value that is too deep, holds itself, or would not decode again."""
    level: Iterable[object] = [value]
    for _ in range(limits.METADATA_DEPTH + 1):
        inner: dict[int, Iterable[object]] = {}
        for item in level:
            if type(item) in PLAIN:
                continue
            if isinstance(item, msgpack.ExtType):
                raise _unsupported(item)
            if isinstance(item, Mapping):
                inner[id(item)] = item.values()
            elif isinstance(item, _SEQUENCES):
                inner[id(item)] = item
        if not inner:
            return
        level = chain.from_iterable(inner.values())
    raise InvalidValueError(f"values may be nested at most {limits.METADATA_DEPTH} deep")


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
