"""The Python package, as a user installs it."""
