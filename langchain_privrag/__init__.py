"""privrag for LangChain."""
