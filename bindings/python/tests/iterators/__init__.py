"""The data iterators."""
