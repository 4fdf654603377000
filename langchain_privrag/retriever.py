"""One retriever for all users."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, ensure_config
from pydantic import ConfigDict, Field, model_validator

from langchain_privrag.arguments import checked_vault
from langchain_privrag.included import included
from langchain_privrag.searching import SIMILARITY, Search
from privrag import Corpus, InvalidValueError, Vault


class PrivRAGRetriever(BaseRetriever):
    """A retriever that holds no vault: each call brings the caller's, so one chain serves all.

        retriever = PrivRAGRetriever(embedding=embedding, k=4)
        chain = retriever | format_context | prompt | model
        chain.invoke(question, config={"configurable": {"vault": kb.unlock(user, key)}})

    The caller's groups go beside the vault, as `"include": [vault.group("ward")]`. A call with no
    vault raises. Options given to `invoke`, such as `k=` or `filter=`, override the fields.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    embedding: Embeddings = Field(repr=False)
    k: int = 4
    filter: Any = Field(default=None, repr=False)
    public: bool = True
    include: Any = Field(default=(), repr=False)
    """LangChain stores that every user's searches cover. They see the query."""
    search_type: str = SIMILARITY
    """"similarity", "similarity_score_threshold", "mmr", "keyword" or "hybrid"."""
    search_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Further options of that search type, such as `score_threshold` or `alpha`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.include = included(self.include)
        self._search((), {})
        return self

    def _search(self, groups: tuple[Vault | Corpus, ...], options: dict[str, Any]) -> Search:
        fields = {"k": self.k, "filter": self.filter, "public": self.public}
        merged = {**fields, "include": self.include, **self.search_kwargs, **options}
        merged["include"] = included(merged["include"]) + groups
        return Search(self.search_type, merged)

    # The vault is read from the config here and handed down as an argument. Further down,
    # `ensure_config()` gives an outer run's config, which may be another user's.

    def invoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        config = ensure_config(config)
        return super().invoke(input, config, caller=_caller(config), **kwargs)

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        config = ensure_config(config)
        return await super().ainvoke(input, config, caller=_caller(config), **kwargs)

    # A stream belongs to whoever made it, wherever it is consumed: fix its config at once.

    def stream(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[list[Document]]:
        return super().stream(input, ensure_config(config), **kwargs)

    def astream(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[list[Document]]:
        return super().astream(input, ensure_config(config), **kwargs)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        vault, groups = kwargs.pop("caller")
        return self._search(groups, kwargs).by_query(vault, self.embedding, query).documents

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        vault, groups = kwargs.pop("caller")
        found = await self._search(groups, kwargs).aby_query(vault, self.embedding, query)
        return found.documents


def _caller(config: RunnableConfig) -> tuple[Vault, tuple[Vault | Corpus, ...]]:
    configurable = config.get("configurable", {})
    if configurable.get("vault") is None:
        raise InvalidValueError(
            'no vault for this call: pass config={"configurable": {"vault": vault}}'
        )
    # A call can inherit `include` from another user's run, and only a group knows whose it is.
    groups = included(configurable.get("include", ()))
    if not all(isinstance(group, Vault) for group in groups):
        raise InvalidValueError(
            "a config's include takes only groups: give other stores to the retriever's include="
        )
    return checked_vault(configurable["vault"]), groups
