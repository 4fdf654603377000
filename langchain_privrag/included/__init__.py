"""What `include=` takes: groups, and LangChain stores as the core's outside corpora."""

from langchain_privrag.arguments import listed
from privrag import Corpus, Vault


def included(items: object) -> tuple[Vault | Corpus, ...]:
    return tuple(listed(items, "include"))
