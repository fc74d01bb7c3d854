"""Compiled graphs compute what their operators do."""
