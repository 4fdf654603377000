"""The stated limits. Input past one is refused before any work is done on it."""

DIMENSION = 16_384
CHUNK_BYTES = 16 << 20
"""One chunk's id, text and metadata, encoded."""
ENTRY_BYTES = 256 << 20
"""One key and value in an area, encoded."""
METADATA_DEPTH = 64
FILTER_DEPTH = 32
FILTER_CONDITIONS = 10_000
NAME_LENGTH = 1_024
"""Characters in the name of a user, group, area or collection, or in a credential's label."""
QUERY_LENGTH = 100_000
"""Characters in a keyword query."""
CREDENTIALS = 32
MEMBERS = 10_000
AREAS = 1_000
RECORDS = 50_000_000
"""Chunks in one vault, or entries in one area."""
