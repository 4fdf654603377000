"""Small chunks whose text and vector follow from their id."""

import zlib

import numpy as np


def vector(id_, dimension=8):
    return np.random.default_rng(zlib.crc32(id_.encode())).standard_normal(dimension, np.float32)


def add(vault, *ids, size=0):
    texts = [f"note {id_}".ljust(size, ".") for id_ in ids]
    return vault.add(texts, [vector(id_) for id_ in ids], [{"id": id_} for id_ in ids], ids)


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def held(vault):
    return {chunk.id for chunk in vault.chunks()}


def nearest(vault, id_, **options):
    return vault.search(vector(id_), 1, **options)[0].id
