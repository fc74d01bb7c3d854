"""Makes MXNet's stock Python frontend load remx, in this process and in its children.

import remx  # before mxnet
import mxnet as mx
"""

from .activation import LibraryError, activate
from .locations import include_path, library_path

__all__ = ["LibraryError", "include_path", "library_path"]

activate()
