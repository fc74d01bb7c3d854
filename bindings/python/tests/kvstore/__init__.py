"""The local and the distributed stores."""
