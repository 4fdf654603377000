"""Writes the frozen knowledge bases: `python -m tests.format.make_fixtures`.

It never overwrites one. If a test cannot open them, the fault is in the product.
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.schema import IndexNode, NodeRelationship, RelatedNodeInfo, TextNode

from langchain_privrag import PrivRAGByteStore, PrivRAGRecordManager
from llamaindex_privrag import PrivRAGKVStore, storage_context
from privrag import Key, KnowledgeBase, Passphrase
from tests.format import content

KEYS = {name: Key.parse(text) for name, text in content.KEYS.items()}


def add(vault, chunks):
    ids, texts, metadatas, vectors = map(list, zip(*chunks, strict=True))
    vault.add(texts, vectors, metadatas, ids)


def nodes():
    first, second = (
        TextNode(id_=id_, text=text, metadata=dict(metadata), embedding=vector)
        for id_, text, metadata, vector in content.NODES
    )
    for node in first, second:
        node.relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id="chart")
    first.relationships[NodeRelationship.NEXT] = RelatedNodeInfo(node_id="n1")
    second.excluded_llm_metadata_keys = ["year"]
    second.start_char_idx, second.end_char_idx = 26, 46
    return [first, second]


def pointer():
    id_, text, _, vector = content.POINTER
    return IndexNode(id_=id_, text=text, embedding=vector, index_id="scans")


def write_side_stores(vault):
    context = storage_context(vault)
    index = VectorStoreIndex(
        nodes(),
        storage_context=context,
        embed_model=MockEmbedding(embed_dim=3),
        store_nodes_override=True,
    )
    index.set_index_id("charts")
    context.vector_store.add([pointer()])
    context.docstore.set_document_hash("chart", "the chart's hash")
    context.graph_store.upsert_triplet("bob", "avoids", "penicillin")
    context.persist()
    PrivRAGKVStore(vault).put_all(list(content.CACHE.items()))

    PrivRAGByteStore(vault, "parents").mset(list(content.PARENTS.items()))
    add(vault, content.DOCUMENTS)
    records = PrivRAGRecordManager(vault)
    records.update(list(content.RECORDS), group_ids=list(content.RECORDS.values()))


@patch("privrag.engine.layout.PAGE_BYTES", 700)
def write(path, scheme):
    with KnowledgeBase.create(str(path), Key.generate()) as kb:
        add(kb.public, content.PUBLIC)
        bob = kb.create_vault("bob", KEYS["bob"], scheme)
        alice, carol, dave, erin = (
            kb.create_vault(name, Key.generate(), scheme)
            for name in ("alice", "carol", "dave", "erin")
        )
        write_side_stores(bob)
        add(carol, content.CAROL)
        add(dave, content.VISITS[:1])
        kb.erase("dave")
        add(erin, content.VISITS[:1])
        kb.erase("erin")
        add(kb.create_vault("erin", KEYS["erin"], scheme), content.ERIN)

        alice.rekey(Key.generate())  # so the group's first identity is not its owner's first
        alice.create_group("closed")
        alice.erase_group("closed")
        ward = alice.create_group("ward")
        add(ward, content.WARD[:1])
        ward.area("rota").put(content.ROTA)
        ward.grant("bob")
        ward.grant("carol", write=True)
        alice.rekey(KEYS["alice"])
        carol.rekey(KEYS["carol"])  # her grant stays pinned to her earlier identity
        add(carol.group("ward", owner="alice"), content.WARD[1:])

        alice.add_credential(Passphrase(content.PASSPHRASE), "passphrase")
        add(alice, content.VISITS)
        alice.delete(content.DELETED)
        add(alice, [content.REPLACED, content.TYPED])
        alice.area("notes").put(content.NOTES)
        kb.rekey(KEYS["master"])


def main(folder=content.FIXTURES):
    targets = [folder / f"{scheme}.db" for scheme in ("records", "chain")]
    if any(target.exists() for target in targets):
        sys.exit(f"The knowledge bases in {folder} are frozen, and are never written again.")
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch, patch.dict(os.environ, PRIVRAG_STATE_DIR=scratch):
        for target in targets:
            write(Path(scratch, target.name), target.stem)
            shutil.copyfile(Path(scratch, target.name), target)


if __name__ == "__main__":
    main()
