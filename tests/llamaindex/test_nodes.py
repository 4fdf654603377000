"""Nodes come back as they went in."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest
from llama_index.core.node_parser import HierarchicalNodeParser
from llama_index.core.schema import (
    Document,
    ImageDocument,
    ImageNode,
    IndexNode,
    MediaResource,
    Node,
    NodeRelationship,
    RelatedNodeInfo,
    TextNode,
)
from pydantic import BaseModel

from llamaindex_privrag import PrivRAGVectorStore
from privrag import InvalidTypeError, InvalidValueError
from tests.support.llamaindex import ask, node


class Dose(BaseModel):
    milligrams: int


class Prescription(TextNode):
    dose: Dose
    issued: date | None = None


def every_kind():
    links = {
        NodeRelationship.SOURCE: RelatedNodeInfo(node_id="d", node_type="4", metadata={"a": 1}),
        NodeRelationship.PARENT: RelatedNodeInfo(node_id="p", node_type="custom", hash="h"),
        NodeRelationship.CHILD: [RelatedNodeInfo(node_id="c", metadata={"b": date(2020, 1, 2)})],
    }
    return [
        TextNode(text=""),
        TextNode(text="t", relationships={NodeRelationship.CHILD: []}),
        TextNode(
            text="t",
            metadata={"a": 1, "doc_id": "mine", "document_id": 2, "ref_doc_id": None},
            relationships=links,
            excluded_llm_metadata_keys=["a"],
            excluded_embed_metadata_keys=["doc_id"],
            start_char_idx=0,
            end_char_idx=1,
            mimetype="text/markdown",
            metadata_separator="|",
            metadata_template="{key}={value}",
            text_template="{content} {metadata_str}",
        ),
        IndexNode(text="i", index_id="x"),
        IndexNode(text="i", index_id="x", obj=IndexNode(text="inner", index_id="y")),
        ImageNode(text="caption", image="aGk=", image_path="a.png", text_embedding=[0.5]),
        Node(),
        Node(text_resource=MediaResource(text="")),
        Node(
            text_resource=MediaResource(text="n", mimetype="text/html", url="https://a.invalid/"),
            audio_resource=MediaResource(data=b"\x00\xff", path="a.wav"),
        ),
        Document(text="d", metadata={"a": 1}),
        Document(text="d", relationships=links),
        ImageDocument(text="d", image=b"aGk=", image_mimetype="image/png"),
        Prescription(text="p", dose=Dose(milligrams=5), issued=date(2024, 5, 6)),
    ]


def test_every_kind_of_node_survives_a_restart(store, restart):
    nodes = every_kind()
    for one in nodes:
        one.embedding = [1.0, 0.5, 0.0]
    before = [one.model_copy(deep=True) for one in nodes]
    store.add(nodes)
    assert nodes == before
    store = PrivRAGVectorStore(restart())
    assert store.get_nodes() == nodes
    found = {hit.id_: hit for hit in ask(store).nodes}
    for one in nodes:
        assert found[one.id_] == one.model_copy(update={"embedding": None})
        assert found[one.id_].hash == one.hash


def test_split_nodes_keep_their_links_and_store_the_metadata_once(store, vault):
    document = Document(text="One short sentence here. " * 150, metadata={"file": "chart.txt"})
    nodes = HierarchicalNodeParser.from_defaults([256, 64], 0).get_nodes_from_documents([document])
    for one in nodes:
        one.embedding = [1.0]
    store.add(nodes)
    assert store.get_nodes() == nodes
    assert all(repr(chunk.metadata).count("chart.txt") == 1 for chunk in vault.chunks())


def test_a_plain_node_is_a_plain_chunk(store, vault):
    store.add([node("a", text="words", year=2024)])
    assert [(c.id, c.text, c.metadata) for c in vault.chunks()] == [("a", "words", {"year": 2024})]


def test_metadata_values_come_back(store):
    metadata = {
        "moment": datetime(2024, 1, 2, 3, 4, tzinfo=UTC),
        "day": date(2024, 1, 2),
        "nothing": None,
        "nested": {"list": [1, [2.5, {"x": None}]], "tuple": (1, 2)},
        "numbers": [np.int64(3), np.float32(0.5), Decimal("1.10")],
    }
    store.add([node("a", doc="d", **metadata)])
    assert ask(store).nodes[0].metadata == store.get_nodes(["a"])[0].metadata == metadata


def test_arrays_in_metadata_and_links(store):
    one = node("a", doc="d", values=np.arange(3))
    one.source_node.metadata = {"values": np.arange(1, 4)}
    store.add([one])
    back = store.get_nodes()[0]
    assert (back.metadata["values"], back.source_node.metadata["values"]) == ([0, 1, 2], [1, 2, 3])


def test_lone_surrogates(store):
    one = node("id\udc80", text="text\ud800", doc="file\udcff", file_name="caf\udce9.txt")
    store.add([one])
    assert store.get_nodes([one.id_]) == [one]
    assert ask(store, doc_ids=["file\udcff"]).nodes[0].text == one.text


def test_a_class_that_this_process_lacks_falls_back_on_its_parent(store, vault):
    lineage = ["this.Elsewhere", "IndexNode"]
    metadata = {"_privrag_class": lineage, "_privrag_fields": {"index_id": "x", "extra": 1}}
    vault.add(["t"], [[1]], [metadata], ["a"])
    assert store.get_nodes() == [IndexNode(id_="a", text="t", index_id="x", embedding=[1])]


def test_a_class_that_changed_gives_an_error_without_the_values(store, vault):
    vault.add(
        ["t"],
        [[1]],
        [{"_privrag_class": ["IndexNode"], "_privrag_fields": {"index_id": ["SECRET"]}}],
    )
    with pytest.raises(InvalidTypeError, match="index_id") as error:
        store.get_nodes()
    assert "SECRET" not in str(error.value)


def test_hits_share_nothing(store):
    store.add([node("a", doc="d", n=1), node("b")])
    wanted = store.get_nodes()
    copies = [one.model_copy(deep=True) for one in wanted]
    for one in store.get_nodes():
        one.excluded_llm_metadata_keys.append("n")
        one.relationships[NodeRelationship.NEXT] = RelatedNodeInfo(node_id="x")
        one.metadata["n"] = 2
    assert store.get_nodes() == wanted == copies
    assert [TextNode.from_json(one.to_json()) for one in wanted] == wanted


def test_reserved_keys_are_refused(store, vault):
    with pytest.raises(InvalidValueError, match="reserved"):
        store.add([node("a"), node("b", _privrag_doc="d")])
    assert vault.count() == 0
