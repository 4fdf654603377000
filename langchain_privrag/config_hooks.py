"""Keep a call's vault through wrapping retrievers, legacy chains and `AgentExecutor`.

They drop the config that they are given, and the inner retriever falls back on that of the run
around them: none, or worse, another user's. So where either config has a vault, the call's own
`configurable` stands in for the run's during the call. Elsewhere nothing changes.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from functools import wraps
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig, RunnableSerializable, ensure_config
from langchain_core.runnables.config import var_child_runnable_config

from privrag import Vault

_Method: TypeAlias = Callable[..., Any]
_END = object()


def _has_vault(configurable: Mapping[str, Any] | None) -> bool:
    return isinstance((configurable or {}).get("vault"), Vault)


def _configurable(config: RunnableConfig | None) -> dict[str, Any]:
    return ensure_config(config)["configurable"]


@contextmanager
def _own_vault(configurable: dict[str, Any]) -> Iterator[None]:
    around = var_child_runnable_config.get() or {}
    if not (_has_vault(configurable) or _has_vault(around.get("configurable"))):
        yield
        return
    token = var_child_runnable_config.set({**around, "configurable": configurable})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _invoke(method: _Method) -> _Method:
    def hooked(self: Any, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _own_vault(_configurable(config)):
            return method(self, input, config, **kwargs)

    return hooked


def _ainvoke(method: _Method) -> _Method:
    async def hooked(
        self: Any, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        with _own_vault(_configurable(config)):
            return await method(self, input, config, **kwargs)

    return hooked


def _steps(stream: Any, configurable: dict[str, Any]) -> Iterator[Any]:
    """The vault is in force only within a step, as the consumer may serve others in between."""
    with closing(stream):
        while True:
            with _own_vault(configurable):
                step = next(stream, _END)
            if step is _END:
                return
            yield step


async def _asteps(stream: Any, configurable: dict[str, Any]) -> AsyncIterator[Any]:
    async with aclosing(stream):
        while True:
            with _own_vault(configurable):
                step = await anext(stream, _END)
            if step is _END:
                return
            yield step


def _stream(steps: _Method) -> Callable[[_Method], _Method]:
    def hook(method: _Method) -> _Method:
        def hooked(
            self: Any, input: Any, config: RunnableConfig | None = None, **kwargs: Any
        ) -> Any:
            return steps(method(self, input, config, **kwargs), _configurable(config))

        return hooked

    return hook


_CALLS = {"invoke": _invoke, "ainvoke": _ainvoke}
_STREAMS = {"stream": _stream(_steps), "astream": _stream(_asteps)}
_HOOKS: dict[tuple[str, str], Mapping[str, Callable[[_Method], _Method]]] = {
    ("langchain_core.retrievers", "BaseRetriever"): _CALLS,
    ("langchain_classic.chains.base", "Chain"): _CALLS,
    ("langchain_classic.agents.agent", "AgentExecutor"): _STREAMS,
}


def _hook(kind: type) -> None:
    for name, hook in _HOOKS.get((kind.__module__, kind.__qualname__), {}).items():
        method = getattr(kind, name)
        setattr(kind, name, wraps(method)(hook(method)))


def install() -> None:
    """Hook the classes that are loaded now, and each of the others once it is defined."""
    for module, name in _HOOKS:
        if kind := getattr(sys.modules.get(module), name, None):
            _hook(kind)
    base: Any = RunnableSerializable
    defined = base.__pydantic_init_subclass__.__func__

    def hooked(kind: type, /, **kwargs: Any) -> None:
        defined(kind, **kwargs)
        _hook(kind)

    base.__pydantic_init_subclass__ = classmethod(hooked)
