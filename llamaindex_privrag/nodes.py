"""Nodes to chunks and back.

A chunk's text and metadata are the node's own. Whatever else differs from the defaults goes under
metadata keys that begin with `_privrag_`, so a plain node is a plain chunk.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

from llama_index.core.schema import (
    BaseNode,
    Document,
    ImageDocument,
    ImageNode,
    IndexNode,
    MediaResource,
    Node,
    NodeRelationship,
    ObjectType,
    RelatedNodeInfo,
    TextNode,
)
from pydantic import BaseModel, ValidationError

from privrag import InvalidTypeError, InvalidValueError

PREFIX = "_privrag_"
DOCUMENT = "_privrag_doc"
"""The id of the node's source document. A `Document` with no source is its own."""
_CLASS = "_privrag_class"
_FIELDS = "_privrag_fields"
_LINKS = "_privrag_links"
_OBJECT = "_privrag_object"

_BUILT_IN: dict[str, type[BaseNode]] = {
    kind.__name__: kind for kind in (TextNode, IndexNode, ImageNode, Node, Document, ImageDocument)
}
_KEPT_APART = {"id_", "embedding", "metadata", "relationships", "text", "obj"}
_RELATIONSHIPS = {kind.value: kind for kind in NodeRelationship}
_OBJECT_TYPES = {kind.value: kind for kind in ObjectType}
_SOURCE = NodeRelationship.SOURCE
_BLANK = TextNode().__dict__

_Model = TypeVar("_Model", bound=BaseModel)
_set = object.__setattr__


def _name(kind: type) -> str:
    return kind.__name__ if kind in _BUILT_IN.values() else f"{kind.__module__}.{kind.__qualname__}"


@cache
def _lineage(kind: type[BaseNode]) -> list[str]:
    """The class's name, then its parents' up to the first that LlamaIndex defines."""
    names = [_name(parent) for parent in kind.__mro__ if issubclass(parent, BaseNode)]
    return names[: next((n for n, name in enumerate(names, 1) if name in _BUILT_IN), None)]


def subclasses(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from subclasses(child)


def _class(lineage: list[str]) -> type[BaseNode]:
    """The nearest class that this process has defined. A stored name is never imported."""
    if lineage[0] in _BUILT_IN:
        return _BUILT_IN[lineage[0]]
    known = {_name(kind): kind for kind in subclasses(BaseNode)}
    return next((known[name] for name in lineage if name in known), TextNode)


@cache
def _defaults(kind: type[BaseNode]) -> list[tuple[str, Any]]:
    """Each field and its default. Any other factory than `list` may give a new value each time."""
    return [
        (name, [] if field.default_factory is list else field.default)
        for name, field in kind.model_fields.items()
        if name not in _KEPT_APART or name not in _built_in_fields(kind)
    ]


def _built_in_fields(kind: type[BaseNode]) -> dict[str, Any]:
    return _BUILT_IN.get(_lineage(kind)[-1], BaseNode).model_fields


def _same(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except ValueError:  # NumPy arrays
        return False


def _plain_fields(node: BaseNode, fields: dict[str, Any]) -> dict[str, Any]:
    """Turn the models among a node's fields into dicts. A dump would lose a resource's data."""
    plain = node.model_dump(include=set(fields))
    for name, value in fields.items():
        if isinstance(value, MediaResource):
            parts = dict(value) | {"url": value.url and str(value.url)}
            plain[name] = {key: part for key, part in parts.items() if part is not None}
    if "text" in plain.get("text_resource", ()):
        plain["text_resource"]["text"] = ""
    return {name: plain[name] for name in fields if name in plain}


def _link(info: RelatedNodeInfo, metadata: dict[str, Any]) -> list[Any]:
    """A splitter copies one document's metadata into every link: None stands for that copy."""
    kind = info.node_type
    return [
        info.node_id,
        kind.value if isinstance(kind, ObjectType) else kind,
        None if _same(info.metadata, metadata) else info.metadata,
        info.hash,
    ]


def _unchecked(kind: type[_Model], values: dict[str, Any]) -> _Model:
    """Built as unpickling builds a model. The values were validated before they were stored."""
    model = object.__new__(kind)
    _set(model, "__dict__", values)
    _set(model, "__pydantic_fields_set__", set(values))
    _set(model, "__pydantic_extra__", None)
    _set(model, "__pydantic_private__", None)
    return model


def _info(link: list[Any], metadata: dict[str, Any]) -> RelatedNodeInfo:
    node_id, kind, own, hash_ = link
    values = {
        "node_id": node_id,
        "node_type": _OBJECT_TYPES.get(kind, kind),
        "metadata": metadata.copy() if own is None else own,
        "hash": hash_,
    }
    return _unchecked(RelatedNodeInfo, values)


def to_chunk(node: BaseNode) -> tuple[str, dict[str, Any]]:
    """The text and metadata to store for a node."""
    kind, values, metadata = type(node), node.__dict__, node.metadata
    for key in metadata:
        if isinstance(key, str) and key.startswith(PREFIX):
            raise InvalidValueError(f"metadata keys that begin with {PREFIX} are reserved")
    stored = dict(metadata)
    fields = {name: values[name] for name, default in _defaults(kind) if values[name] != default}
    if kind is not TextNode:
        stored[_CLASS] = _lineage(kind)
        fields = _plain_fields(node, fields)
        if isinstance(node, Document):
            stored[DOCUMENT] = node.id_
        if isinstance(node, IndexNode) and isinstance(node.obj, BaseNode):
            stored[_OBJECT] = [node.obj.id_, *to_chunk(node.obj)]
        elif isinstance(node, IndexNode) and node.obj is not None:
            fields["obj"] = node.obj
    if fields:
        stored[_FIELDS] = fields
    if node.relationships:
        stored[_LINKS] = {
            relationship.value: {"all": [_link(one, metadata) for one in info]}
            if isinstance(info, list)
            else _link(info, metadata)
            for relationship, info in node.relationships.items()
        }
        if isinstance(source := node.relationships.get(_SOURCE), RelatedNodeInfo):
            stored[DOCUMENT] = source.node_id
    return node.text if isinstance(node, TextNode) else node.get_content(), stored


def to_node(id_: str, text: str, metadata: dict[str, Any]) -> BaseNode:
    """The node of a chunk, which need not have been written as one. Takes over `metadata`."""
    metadata.pop(DOCUMENT, None)
    fields = metadata.pop(_FIELDS, None) or {}
    lineage = metadata.pop(_CLASS, None)
    if inner := metadata.pop(_OBJECT, None):
        fields["obj"] = to_node(*inner)
    if links := metadata.pop(_LINKS, None):
        fields["relationships"] = {
            _RELATIONSHIPS[name]: [_info(one, metadata) for one in link["all"]]
            if isinstance(link, dict)
            else _info(link, metadata)
            for name, link in links.items()
        }
    if not lineage:
        values = {
            **_BLANK,
            "id_": id_,
            "metadata": metadata,
            "excluded_embed_metadata_keys": [],
            "excluded_llm_metadata_keys": [],
            "relationships": {},
            "text": text,
            **fields,
        }
        return _unchecked(TextNode, values)
    kind = _class(lineage)
    if issubclass(kind, TextNode):
        fields["text"] = text
    elif text:
        fields.setdefault("text_resource", {})["text"] = text
    try:
        return kind(**fields | {"id_": id_, "metadata": metadata})
    except ValidationError as error:  # its message would show the values
        names = sorted({str(problem["loc"][0]) for problem in error.errors() if problem["loc"]})
        raise InvalidTypeError(
            f"a stored node no longer fits the class {kind.__name__}: see {', '.join(names)}"
        ) from None
