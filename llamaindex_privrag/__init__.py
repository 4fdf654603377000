"""privrag for LlamaIndex."""
