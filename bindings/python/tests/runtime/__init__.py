"""Arrays, autograd, and the ways to call a graph."""
