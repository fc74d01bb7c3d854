"""The C boundary, and the frontends and bindings that cross it."""
