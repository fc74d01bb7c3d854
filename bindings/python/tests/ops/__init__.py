"""The operators, by family, and what must hold of them all."""
