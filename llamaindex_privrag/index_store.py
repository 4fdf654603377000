"""An index store in a vault."""

import re
from asyncio import to_thread

from llama_index.core.data_structs.data_structs import IndexDict, IndexStruct
from llama_index.core.storage.index_store.keyval_index_store import KVIndexStore
from llama_index.core.storage.index_store.utils import index_struct_to_json

from llamaindex_privrag.docstore import Docstore
from llamaindex_privrag.kv_store import PrivRAGKVStore, Value
from privrag import Vault

_UNNAMED = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Tracked(dict[str, str]):
    """An index drops each node that the docstore lists for a document, tracked or not."""

    def __delitem__(self, key: str) -> None:
        self.pop(key, None)


class IndexStore(KVIndexStore):
    def __init__(self, vault: Vault, docstore: Docstore) -> None:
        super().__init__(PrivRAGKVStore(vault))
        self._vault, self._docstore = vault, docstore
        self._stored: dict[str, Value] = {}

    def add_index_struct(self, index_struct: IndexStruct) -> None:
        """An index calls this on each load and write, mostly with no change, async ones too."""
        self._docstore.index_written()
        if isinstance(index_struct, IndexDict):
            index_struct.nodes_dict = _Tracked(index_struct.nodes_dict)
        id_, value = index_struct.index_id, index_struct_to_json(index_struct)
        if self._stored.get(id_) != value:
            if self._kvstore.get(id_, self._collection) != value:
                self._kvstore.put(id_, value, self._collection)
            self._stored[id_] = value

    def index_structs(self) -> list[IndexStruct]:
        """Each build leaves a struct, but all search the same vault: the unnamed count as one."""
        structs = {struct.index_id: struct for struct in super().index_structs()}
        unnamed = [
            struct
            for id_, struct in sorted(structs.items())
            if type(struct) is IndexDict and _UNNAMED.fullmatch(id_)
        ]
        if len(unnamed) > 1:
            first = unnamed[0]
            tracked = [id_ for struct in unnamed for id_ in struct.nodes_dict]
            first.nodes_dict = {chunk.id: chunk.id for chunk in self._vault.get(tracked)}
            self._stored[first.index_id] = index_struct_to_json(first)  # a load writes nothing
            for struct in unnamed[1:]:
                del structs[struct.index_id]
        return list(structs.values())

    async def async_index_structs(self) -> list[IndexStruct]:
        return await to_thread(self.index_structs)

    def delete_index_struct(self, key: str) -> None:
        self._stored.pop(key, None)
        super().delete_index_struct(key)

    async def adelete_index_struct(self, key: str) -> None:
        await to_thread(self.delete_index_struct, key)

    async def async_add_index_struct(self, index_struct: IndexStruct) -> None:
        await to_thread(self.add_index_struct, index_struct)
