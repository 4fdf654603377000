"""Check what callers pass in, and bring it into the one form that the rest works on."""

import os
import struct
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import starmap
from math import sqrt
from numbers import Integral, Real
from operator import length_hint
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from privrag import codec, limits
from privrag.errors import InvalidTypeError, InvalidValueError

Floats: TypeAlias = NDArray[np.float32]
Vector: TypeAlias = Sequence[float] | NDArray[Any]
Vectors: TypeAlias = Iterable[Vector] | NDArray[Any]

# Within these squared lengths, float32 arithmetic on a vector neither overflows nor vanishes.
_SHORTEST, _LONGEST = 1e-30, 1e30


class Batch(NamedTuple):
    """Records to write, with distinct ids. An area's entries have vectors of no dimensions."""

    ids: list[str]
    records: list[bytes]
    vectors: Floats


def name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{what} must be a string, not {type(value).__name__}")
    if not 0 < len(value) <= limits.NAME_LENGTH:
        raise InvalidValueError(f"{what} must have 1 to {limits.NAME_LENGTH} characters")
    return str.__str__(value)


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidTypeError(f"{what} must be True or False, not {type(value).__name__}")
    return value


def count(value: object, what: str) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise InvalidTypeError(f"{what} must be an integer, not {type(value).__name__}")
    if int(value) < 0:
        raise InvalidValueError(f"{what} must not be negative")
    return int(value)


def fraction(value: object, what: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InvalidValueError(f"{what} must be a number from 0 to 1")
    return float(value)


def listed(values: object, what: str) -> list[Any]:
    if type(values) is list:
        return values.copy()
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidTypeError(f"{what} must be a list, not a single {type(values).__name__}")
    return list(values)


def strings(values: object, what: str) -> list[str]:
    items = listed(values, what)
    if set(map(type, items)) <= {str}:
        return items
    for row, item in enumerate(items):
        if not isinstance(item, str):
            raise InvalidTypeError(f"{what}[{row}] must be a string, not {type(item).__name__}")
    return [str.__str__(item) for item in items]


def _numeric(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "fiub"


def _as_float32(array: NDArray[Any]) -> bytes:
    if array.dtype != np.float32:
        with np.errstate(over="ignore"):  # what overflows is refused as infinite
            array = array.astype(np.float32)
    return array.tobytes()


def _floats(vector: Any, what: str) -> bytes:
    if (dimension := length_hint(vector)) > limits.DIMENSION and not isinstance(vector, str):
        _check_dimension(dimension)
    try:
        if isinstance(vector, np.ndarray) and vector.ndim == 1 and _numeric(vector):
            return _as_float32(vector)
        if type(vector) is list or not isinstance(vector, str | bytes | Mapping | Set | np.ndarray):
            return struct.pack(f"{len(vector)}f", *vector)
    except (struct.error, TypeError, OverflowError):
        pass
    raise InvalidTypeError(f"{what} must be a flat list of numbers that fit in float32")


def _check_dimension(dimension: int) -> None:
    if not 0 < dimension <= limits.DIMENSION:
        raise InvalidValueError(
            f"a vector must have 1 to {limits.DIMENSION} dimensions, not {dimension}"
        )


def _unusable(vector: Floats, what: str) -> InvalidValueError:
    if not np.isfinite(vector).all():
        return InvalidValueError(f"{what} holds NaN or infinity")
    return InvalidValueError(f"{what} must be zero or have a length from 1e-15 to 1e15")


def _packed_rows(rows: list[Any]) -> list[bytes]:
    size = len(_floats(rows[0], "the vector in row 0"))
    _check_dimension(size // 4)
    if set(map(type, rows)) == {list}:
        with suppress(struct.error, OverflowError):  # the slow way names the row
            return list(starmap(struct.Struct(f"{size // 4}f").pack, rows))
    packed = [_floats(vector, f"the vector in row {row}") for row, vector in enumerate(rows)]
    for row, data in enumerate(packed):
        if len(data) != size:
            raise InvalidValueError(
                f"the vector in row {row} has {len(data) // 4} dimensions, "
                f"but the one in row 0 has {size // 4}"
            )
    return packed


def matrix(vectors: Vectors) -> Floats:
    """A float32 copy of the vectors, one to a row."""
    if isinstance(vectors, np.ndarray) and vectors.ndim == 2 and _numeric(vectors) and len(vectors):
        _check_dimension(vectors.shape[1])
        data, size = _as_float32(vectors), len(vectors)
    elif rows := listed(vectors, "vectors"):
        data, size = b"".join(_packed_rows(rows)), len(rows)
    else:
        return np.empty((0, 0), np.float32)
    result = np.frombuffer(data, np.float32).reshape(size, -1)
    squares = np.einsum("ij,ij->i", result, result)
    for row in np.flatnonzero(~((squares >= _SHORTEST) & (squares <= _LONGEST))).tolist():
        if result[row].any():
            raise _unusable(result[row], f"the vector in row {row}")
    return result


def query(vector: Vector) -> Floats:
    """The query vector, scaled to length 1 unless it is zero."""
    result = np.frombuffer(_floats(vector, "the query vector"), np.float32)
    _check_dimension(len(result))
    square = float(np.vdot(result, result))
    if _SHORTEST <= square <= _LONGEST:
        return result * np.float32(1 / sqrt(square))
    if result.any():
        raise _unusable(result, "the query vector")
    return result


def _metadatas(values: object) -> list[dict[str, Any]]:
    items = listed(values, "metadatas")
    for row, item in enumerate(items):
        if type(item) is not dict:
            if item is not None and not isinstance(item, Mapping):
                raise InvalidTypeError(
                    f"metadatas[{row}] must be a dict, not {type(item).__name__}"
                )
            items[row] = dict(item or {})
    codec.check_metadatas(items)
    return items


def _ids(values: object) -> list[str]:
    given = listed(values, "ids")
    ids = strings([os.urandom(16).hex() if id_ is None else id_ for id_ in given], "ids")
    if "" in ids:
        raise InvalidValueError(f"ids[{ids.index('')}] is empty: pass None to have an id made")
    return ids


def _batch(columns: list[list[Any]], vectors: Floats, limit: int, what: str) -> Batch:
    """Keeps no list for each row: that sets off garbage collections, which visit every float."""
    records: list[bytes] = []
    try:
        for record in map(codec.packer(), map(list, zip(*columns, strict=True))):
            if len(record) > limit:
                raise InvalidValueError(
                    f"the {what} in row {len(records)} is larger than {limit >> 20} MiB"
                )
            records.append(record)
    except InvalidTypeError as error:
        raise InvalidTypeError(f"the {what} in row {len(records)}: {error}") from None
    last = dict(zip(columns[0], range(len(records)), strict=True))
    if len(last) < len(records):
        rows = list(last.values())
        return Batch(list(last), [records[row] for row in rows], vectors[rows])
    return Batch(list(last), records, vectors)


def chunks(
    texts: Iterable[str],
    vectors: Vectors,
    metadatas: Iterable[Mapping[str, Any] | None] | None,
    ids: Iterable[str | None] | None,
) -> tuple[list[str], Batch]:
    """The id of every row, and the batch that keeps the last row of each id."""
    if isinstance(texts, set | frozenset) or isinstance(ids, set | frozenset):
        raise InvalidTypeError("texts and ids go by position, and a set has no order: use a list")
    all_texts = strings(texts, "texts")
    size = len(all_texts)
    all_ids = _ids([None] * size if ids is None else ids)
    all_metadatas = [{}] * size if metadatas is None else _metadatas(metadatas)
    all_vectors = matrix(vectors)
    lengths = {"vectors": len(all_vectors), "metadatas": len(all_metadatas), "ids": len(all_ids)}
    for what, length in lengths.items():
        if length != size:
            raise InvalidValueError(f"got {size} texts but {length} {what}")
    return all_ids, _batch(
        [all_ids, all_texts, all_metadatas], all_vectors, limits.CHUNK_BYTES, "chunk"
    )


def entries(items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> Batch:
    pairs = list(items.items()) if isinstance(items, Mapping) else listed(items, "items")
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InvalidTypeError("items must be a dict or a list of (key, value) pairs")
    keys = strings([key for key, _ in pairs], "keys")
    for _, value in pairs:
        codec.check_nesting(value, limits.ENTRY_BYTES)
    columns = [keys, [value for _, value in pairs]]
    return _batch(columns, np.empty((len(keys), 0), np.float32), limits.ENTRY_BYTES, "entry")
