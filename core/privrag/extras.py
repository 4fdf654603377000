"""Turn a failed import of an optional dependency into an error that names the extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from privrag.errors import MissingExtraError


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that the extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed: install privrag with the '{extra}' extra, "
            f"privrag[{extra}]"
        ) from error
