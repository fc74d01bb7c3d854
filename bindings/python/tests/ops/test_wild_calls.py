"""Gives every operator odd shapes, dtypes, parameters and values. It must compute or refuse.

WILD_CALLS sets the number of calls for each row of the sweep, and WILD_SEED chooses others.
"""

import dataclasses
import functools
import os
import random
import re

import numpy as np
import pytest
from isolation import findings_of
from sweep_calls import ROWS, gradients_of, outputs_of, shape_mode_of

from ops.test_operator_metadata import OURS

CALLS, SEED = int(os.getenv("WILD_CALLS", 20)), os.getenv("WILD_SEED", "0")
DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]
INTEGERS = [0, 1, 2, 3, 7, -1, -2, -5, 100, 2**31 - 1, -(2**31), 2**63 - 1]
FLOATS = [0.0, -0.0, 0.5, -1.0, 3.0, 1e-30, 1e30, -1e30, float("inf"), float("nan")]


def wild_parameter(pick, type_info):
    if choices := re.match(r"{(.*?)}", type_info):
        return pick(choices[1].replace("'", "").split(", "))
    if "boolean" in type_info:
        return pick([False, True])
    numbers = FLOATS if re.search("float|double", type_info) else INTEGERS
    if re.search("Shape|uple", type_info):
        return tuple(pick(numbers) for _ in range(pick(range(5))))
    return pick(numbers)


def wild_shape(pick, shape):
    at = pick(range(len(shape) + 1))
    return (*shape[:at], *pick([(), (0,), (1,), (2,), (17,), (1, 3)]), *shape[at + pick([0, 1]) :])


def mutated(row, seed):
    """The row with a few changes, and their description."""
    pick, inputs, params, notes = random.Random(seed).choice, [*row.inputs], {**row.params}, []
    table = zip(OURS[row.name]["arguments"], OURS[row.name]["types"], strict=True)
    table = [entry for entry in table if not re.match("NDArray|Symbol|string", entry[1])]
    kinds = ["parameter"] * 3 * bool(table) + ["shape", "dtype", "values"] * bool(inputs)
    for kind in [pick(kinds) for _ in range(pick([1, 1, 2, 3]) * bool(kinds))]:
        if kind == "parameter":
            name, type_info = pick(table)
            params[name] = wild_parameter(pick, type_info)
            continue
        # Changing all like inputs together gets past the checks that they agree.
        at, together = pick(range(len(inputs))), pick([False, True])
        like, dtype = inputs[at].shape, pick(DTYPES)
        shape, value = wild_shape(pick, like), pick(FLOATS + INTEGERS)
        for i, old in enumerate(inputs):
            if kind == "dtype" and (i == at or together):
                inputs[i] = old.astype(dtype)
            elif kind == "shape" and (i == at or together and old.shape == like):
                inputs[i] = np.resize(old, shape)
            elif kind == "values" and i == at:
                inputs[i] = old.copy()
                inputs[i].reshape(-1)[:: 1 if together else 3] = np.array(value).astype(old.dtype)
                notes.append(f"input {i} holds {value}")
    arrays = [f"{value.dtype}{list(value.shape)}" for value in inputs]
    description = f"{row.name}({', '.join(arrays)}) with {params} {' and '.join(notes)}"
    return description, dataclasses.replace(row, inputs=inputs, params=params, gradient=None)


def run_both_ways(row):
    with shape_mode_of(row):
        outputs_of(row, row.inputs)
        gradients_of(row)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("index", range(len(ROWS)), ids=[row.name for row in ROWS])
def test_the_outcome_is_a_result_or_a_clear_error(index):
    row = ROWS[index]
    calls = [mutated(row, f"{SEED} {row.name} {sorted(row.params)} {i}") for i in range(CALLS)]
    trials = [(text, functools.partial(run_both_ways, call)) for text, call in calls]
    assert "\n".join(findings_of(trials)) == ""
