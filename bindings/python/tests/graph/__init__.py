"""Symbols and the passes that users ask for."""
