"""Indexes, filters and ranking over plaintext in memory. This layer never sees a key."""
