"""Keep a call's vault where LangChain would put in that of the run around it: none, or another's.

Wrapping retrievers, legacy chains and `AgentExecutor` drop the config that they are given, so the
call's own `configurable` stands in for the run's while they work. Bindings such as `with_config`
fill each of their configs from the run's before they merge them, so the vault that was named is
put back. Where there is no vault, nothing changes.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from functools import partial, wraps
from importlib import import_module
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig, RunnableSerializable, ensure_config
from langchain_core.runnables.config import merge_configs, var_child_runnable_config

from privrag import InvalidValueError, Vault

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


def _stream(steps: _Method, method: _Method) -> _Method:
    def hooked(self: Any, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return steps(method(self, input, config, **kwargs), _configurable(config))

    return hooked


def _merged(*configs: RunnableConfig | None) -> RunnableConfig:
    merged = merge_configs(*configs)
    # LangChain moves a config's unknown keys into its `configurable`.
    given = [{**(one.get("configurable") or {}), **one} for one in configs if one]
    named = [part for part in given if "vault" in part]
    if named and any(map(_has_vault, [*named, merged["configurable"]])):
        if len({id(part["vault"]) for part in named if _has_vault(part)}) > 1:
            raise InvalidValueError(
                "this runnable is bound to one vault and was called with another, or in the run "
                "of another: pass the vault to each call in place of with_config"
            )
        merged["configurable"].pop("include", None)
        for part in given:
            merged["configurable"] |= {key: part[key] for key in part.keys() & {"vault", "include"}}
    return merged


_CALLS = {"invoke": _invoke, "ainvoke": _ainvoke}
_STREAMS = {"stream": partial(_stream, _steps), "astream": partial(_stream, _asteps)}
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
    for module in ("base", "configurable"):
        vars(import_module(f"langchain_core.runnables.{module}"))["merge_configs"] = _merged
    base: Any = RunnableSerializable
    defined = base.__pydantic_init_subclass__.__func__

    def hooked(kind: type, /, **kwargs: Any) -> None:
        defined(kind, **kwargs)
        _hook(kind)

    base.__pydantic_init_subclass__ = classmethod(hooked)
