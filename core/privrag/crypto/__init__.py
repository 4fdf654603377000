"""Sealing, key derivation and credentials. Nothing here reads a file or a database."""
