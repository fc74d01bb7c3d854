"""The frontends generate their wrappers from this metadata, so it must be the original's."""

import ctypes

import mxnet as mx
import pytest
from mxnet.base import _LIB, check_call
from oracle import original, outcome


def describe(name):
    handle = ctypes.c_void_p()
    check_call(_LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    canonical, about, count_key, returns = (ctypes.c_char_p() for _ in range(4))
    count = ctypes.c_uint()
    names, types, helps = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    outputs = (canonical, about, count, names, types, helps, count_key, returns)
    check_call(_LIB.MXSymbolGetAtomicSymbolInfo(handle, *map(ctypes.byref, outputs)))
    arguments = [(names[i].decode(), types[i].decode()) for i in range(count.value)]
    # Wrappers put the arrays first, whatever order they are reported in.
    arguments.sort(key=lambda argument: not argument[1].startswith(("NDArray", "Symbol")))
    return {
        "name": canonical.value.decode(),
        "count_key": count_key.value.decode(),
        "arguments": [name for name, _ in arguments],
        "types": [type_info for _, type_info in arguments],
    }


def registry():
    return {name: describe(name) for name in mx.operator.get_all_registered_operators()}


OURS = outcome(registry)

# The frontend calls these, though the original lacks them.
ADDED = {"_npi_deg2rad", "_npi_rad2deg"}
# The original has these only where it was built with intgemm, which its wheel was not.
INTGEMM = "fully_connected maxabsolute prepare_data prepare_weight take_weight".split()
ADDED |= {f"_{family}_intgemm_{name}" for family in ("contrib", "npx") for name in INTGEMM}


@pytest.fixture(scope="module")
def theirs():
    return original(registry)


def test_every_forward_name_is_listed(theirs):
    assert OURS.keys() - theirs.keys() == ADDED
    assert [name for name in theirs if name not in OURS and "backward" not in name] == []


def test_names_arguments_and_types_are_the_originals(theirs):
    for name in OURS.keys() - ADDED:
        ours = OURS[name]
        keys = ["name", "count_key", "arguments", "types"]
        assert {key: ours[key] for key in keys} == {key: theirs[name][key] for key in keys}
