"""Keep a call's vault through retrievers that wrap another, such as `MultiQueryRetriever`.

They drop the config that they are given, and the inner retriever falls back on that of the run
around them: none, or worse, another user's. So where either config has a vault, a retriever's own
stands in for the run's during the call. Elsewhere nothing changes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config

from privrag import Vault


def _has_vault(config: RunnableConfig | None) -> bool:
    return isinstance(((config or {}).get("configurable") or {}).get("vault"), Vault)


@contextmanager
def _own_vault(config: RunnableConfig | None) -> Iterator[None]:
    if not (_has_vault(config) or _has_vault(var_child_runnable_config.get())):
        yield
        return
    token = var_child_runnable_config.set(ensure_config(config))
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def install() -> None:
    base: Any = BaseRetriever
    invoke, ainvoke = base.invoke, base.ainvoke

    @wraps(invoke)
    def hooked(self: Any, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _own_vault(config):
            return invoke(self, input, config, **kwargs)

    @wraps(ainvoke)
    async def ahooked(
        self: Any, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        with _own_vault(config):
            return await ainvoke(self, input, config, **kwargs)

    base.invoke, base.ainvoke = hooked, ahooked
