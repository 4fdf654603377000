"""The base of everything that holds or reaches a secret."""

from typing import Any, NoReturn, Self

from privrag.errors import InvalidTypeError


class Opaque:
    """Refuses to be pickled. A copy is the object itself, as frameworks copy their settings."""

    __slots__ = ("__weakref__",)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise InvalidTypeError(f"a {type(self).__name__} gives access to secrets: do not pickle it")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<privrag.{type(self).__name__}>"
