"""Gives the second run the random numbers of the first, and the same decoded pixels."""

from __future__ import annotations

import ctypes
import inspect
import random
import sys
from typing import Any

import numpy as np

from .. import graph_noise
from ..differences import pixel_difference
from . import lines
from .ledger import Ledger
from .patching import Arrays, Function, around, listed

_MAKE_PIXELS = ("_cvimdecode", "_cvimread", "_cvimresize", "_image_resize")
_RANDOM_SETTINGS = ("shuffle", "rand", "max_", "min_", "pca_")


def seed_python(ledger: Ledger, seed: int) -> None:
    """Python's and NumPy's generators are the same in both runs, so a seed is enough."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    entropy = random.Random(seed)
    # What an unseeded `default_rng` or `RandomState` starts from.
    vars(sys.modules["numpy.random.bit_generator"])["randbits"] = entropy.getrandbits

    def reseed(function: Function, *args: Any, **kwargs: Any) -> None:
        # The program may take its seed from the clock.
        given = next(iter([*args, *kwargs.values()]), None)
        chosen = entropy.getrandbits(32) if given is None else given
        function(ledger.draw(("seed", lines.here()), chosen))

    around(random, "seed")(reseed)
    around(np.random, "seed")(reseed)


def operator_handles(mx: Any) -> dict[str, int]:
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    mx.base.check_call(mx.base._LIB.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names)))
    handles = {}
    for name in names[: count.value]:
        handle = ctypes.c_void_p()
        mx.base.check_call(mx.base._LIB.NNGetOpHandle(name, ctypes.byref(handle)))
        handles[name.decode()] = handle.value or 0
    return handles


def share_operator_draws(mx: Any, arrays: Arrays) -> None:
    kinds = graph_noise.draws, graph_noise.is_dropout, graph_noise.has_hidden_draws
    watched = {
        handle: name
        for name, handle in sorted(operator_handles(mx).items(), reverse=True)
        if name in _MAKE_PIXELS or any(is_of_kind(name) for is_of_kind in kinds)
    }

    def dropout(invoke: Function, data: Any, out: Any) -> Any:
        is_numpy = hasattr(mx, "np") and isinstance(data, mx.np.ndarray)
        with mx.autograd.pause(train_mode=mx.autograd.is_training()):
            mask = invoke([(mx.np if is_numpy else mx.nd).ones_like(data)], None)
        arrays.draw(("mask", lines.here()), mask)
        return (mx.np.multiply if is_numpy else mx.nd.elemwise_mul)(data, mask, out=out)

    @around(mx.nd.register, "_imperative_invoke")
    def invoke(
        function: Function, handle: int, inputs: Any, keys: Any, texts: Any, out: Any, *rest: Any
    ) -> Any:
        arrays.ledger.start_clock()
        if (name := watched.get(handle)) is None:
            return function(handle, inputs, keys, texts, out, *rest)
        settings = dict(zip(keys, texts))
        if stopped := graph_noise.stop_hidden_draws(name, settings):
            arrays.ledger.tally.turned_off.add(stopped)

        def run(inputs: Any, out: Any) -> Any:
            return function(handle, inputs, [*settings], [*settings.values()], out, *rest)

        if graph_noise.is_dropout(name):
            is_active = mx.autograd.is_training() or settings.get("mode") == "always"
            if is_active and float(settings.get("p", 0.5)):
                return dropout(run, inputs[0], out)
        result = run(inputs, out)
        for array in listed(result):
            if graph_noise.draws(name):
                arrays.draw(("operator", lines.here()), array)
            elif name in _MAKE_PIXELS and array.dtype == np.uint8:
                arrays.settle("images", "the image", array, pixel_difference)
        return result


def share_batches(mx: Any, arrays: Arrays) -> None:
    @around(mx.io.MXDataIter, "__init__")
    def make_iterator(make: Function, iterator: Any, *args: Any, **settings: Any) -> None:
        iterator.remx_has_images = "path_imgrec" in settings
        iterator.remx_is_random = str(settings.get("inter_method")) == "10" or any(
            name.startswith(_RANDOM_SETTINGS) and str(value) not in ("0", "0.0", "False")
            for name, value in settings.items()
        )
        make(iterator, *args, **settings)

    @around(mx.io.MXDataIter, "getdata", "getlabel")
    def get_batch(get: Function, iterator: Any) -> Any:
        batch = get(iterator)
        if iterator.remx_is_random:
            arrays.draw((get.__name__, lines.here()), batch)
        elif iterator.remx_has_images and get.__name__ == "getdata":
            arrays.settle("images", "the batch of images", batch, pixel_difference)
        return batch

    @around(mx.io.MXDataIter, "getindex")
    def get_index(get: Function, iterator: Any) -> Any:
        index = get(iterator)
        return arrays.ledger.draw("index", index) if iterator.remx_is_random else index

    # Workers would share out the batches, and so the draws, differently each time.
    @around(mx.gluon.data.DataLoader, "__init__")
    def make_loader(make: Function, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(make).bind(*args, **kwargs)
        call.arguments["num_workers"] = 0
        make(*call.args, **call.kwargs)
