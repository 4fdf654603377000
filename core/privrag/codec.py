"""Values to bytes and back: MessagePack, with extension types for what it lacks."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import chain, count
from math import prod
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import msgpack
import numpy as np

from privrag import limits
from privrag.errors import InvalidTypeError, InvalidValueError

PLAIN = frozenset({str, int, float, bool, type(None), bytes})
_FEW_KEYS = 32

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


def _from_numpy(value: Any) -> Any:
    kind = value.dtype.kind
    if kind == "c":
        raise _unsupported(0j)
    if kind in "mM" and np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        value = value.astype(f"{kind}8[us]")  # finer units would come out as bare integers
    return (value.astype(float) if kind == "f" else value).tolist()


def _simplify(value: Any) -> Any:
    if isinstance(value, Enum):
        return _simplified(value.value)
    if isinstance(value, np.generic | np.ndarray):
        return _simplified(_from_numpy(value))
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
    # Each date or tuple gets an encoder of its own, so the buffer starts small.
    return msgpack.Packer(  # type: ignore[call-arg]
        default=_simplify, strict_types=True, unicode_errors="surrogatepass", buf_size=1024
    ).pack


def pack(value: Any) -> bytes:
    return packer()(value)


def unpack(data: bytes | memoryview) -> Any:
    """Decode bytes that have already been authenticated."""
    return msgpack.unpackb(
        data, ext_hook=_restore, unicode_errors="surrogatepass", strict_map_key=False
    )


def stored_form(value: Any) -> Any:
    """The value as it would come back."""
    check_nesting(value)
    return unpack(pack(value))


def _check_hashable(keys: Iterable[object]) -> None:
    for key in keys:
        if type(key) not in PLAIN:
            try:
                hash(unpack(pack(key)))
            except TypeError:
                raise _unsupported(key) from None


def _contents(value: Any) -> tuple[int, Collection[Any], Collection[Any]]:
    """The least bytes that a value takes itself, the values in it, and which of those are keys."""
    if isinstance(value, Enum):
        return 0, [value.value], ()
    if isinstance(value, msgpack.ExtType):
        raise _unsupported(value)
    if isinstance(value, str | bytes | bytearray | memoryview):
        return len(value), (), ()
    if isinstance(value, list | tuple):
        return len(value), value, ()
    if isinstance(value, set | frozenset):
        return len(value), value, value
    if isinstance(value, Mapping):
        return 2 * len(value), [*value, *value.values()], value
    if isinstance(value, np.ndarray):
        size = prod(length or 1 for length in value.shape)
        if value.dtype.hasobject and size <= limits.CHUNK_BYTES:
            return size, value.ravel().tolist(), ()
        return size * max(value.itemsize // 4, 1), (), ()
    return 0, (), ()


def check_nesting(value: object, limit: int = limits.CHUNK_BYTES) -> int:
    """Refuse a value that is too deep, too large, holds itself, or would not decode again.

    Returns the least bytes it takes. A part that recurs counts each time, but is looked at once.
    """
    if type(value) in PLAIN:
        return len(value) if isinstance(value, str | bytes) else 1
    level: dict[int, list[Any]] = {0: [value, 1]}
    total, all_keys = 0, []
    for depth in count(1):
        inner: dict[int, list[Any]] = {}
        for item, times in level.values():
            size, items, keys = _contents(item)
            if depth > limits.METADATA_DEPTH and items:
                raise InvalidValueError(
                    f"values may be nested at most {limits.METADATA_DEPTH} deep"
                )
            for part in items if total + size * times <= limit else ():
                kind = type(part)
                if kind is str or kind is bytes:
                    size += len(part)
                elif kind is int:
                    size += part.bit_length() >> 3
                elif kind not in PLAIN:
                    inner.setdefault(id(part), [part, 0])[1] += times
            total += size * times
            if total > limit:
                raise InvalidValueError(f"a value is larger than {limit >> 20} MiB")
            all_keys.append(keys)
        if not (level := inner):
            break
    _check_hashable(chain.from_iterable(all_keys))
    return total


def check_metadatas(items: list[dict[Any, Any]]) -> None:
    """`check_nesting` for each, with a short cut for the usual few plain values."""
    values = chain(chain.from_iterable(items), chain.from_iterable(map(dict.values, items)))
    if max(map(len, items), default=0) <= _FEW_KEYS and PLAIN.issuperset(map(type, values)):
        return
    for row, item in enumerate(items):
        try:
            check_nesting(item)
        except (InvalidTypeError, InvalidValueError) as error:
            raise type(error)(f"the metadata in row {row}: {error}") from None


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
