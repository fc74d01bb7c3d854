"""Imports the stock frontend for a command, or says in one line why it cannot."""

from __future__ import annotations

import importlib
import importlib.util
import warnings
from pathlib import Path
from typing import Any

from .activation import LibraryError
from .locations import how_to_get_the_original, original_library
from .reports import Unusable, first_line

INSTALL = "pip install --no-deps mxnet==1.9.1"


def folder() -> Path:
    spec = importlib.util.find_spec("mxnet")
    # A folder named mxnet that is not a package has a spec too, but no origin.
    if spec is None or spec.origin is None:
        raise Unusable(
            f"MXNet's Python frontend is not installed: reinstall remx, or run `{INSTALL}`"
        )
    return Path(spec.origin).parent


def original(named: Path | None) -> Path:
    """The original's library, which is `named` if the user gave one."""
    if named and not named.is_file():
        raise Unusable(f"there is no {named}: give --original the original's libmxnet.so")
    if found := named or original_library(folder()):
        return found.absolute()
    raise Unusable(
        f"the original is not installed: {how_to_get_the_original()}, "
        "or name its libmxnet.so with --original"
    )


def load() -> Any:
    location = folder()
    try:
        with warnings.catch_warnings():
            # Its source has escapes and idioms of which a new Python warns.
            warnings.simplefilter("ignore")
            return importlib.import_module("mxnet")
    except LibraryError as error:
        raise Unusable(str(error)) from None
    except ModuleNotFoundError as error:
        raise Unusable(f"the frontend needs the module {error.name}: install it") from None
    except Exception as error:
        raise Unusable(
            f"the frontend in {location} does not import ({first_line(error)}): "
            f"check REMX_LIBRARY if it is set, or run `{INSTALL} --force-reinstall`"
        ) from None
