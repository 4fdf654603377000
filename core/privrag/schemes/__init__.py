"""The paper's two methods: how an area's pages are found, and which key seals each."""

from privrag.schemes.base import Place, Scheme
from privrag.schemes.chain import Chain
from privrag.schemes.records import Records

SCHEMES: dict[str, type[Scheme]] = {Records.name: Records, Chain.name: Chain}

__all__ = ["SCHEMES", "Place", "Scheme"]
