"""Optimizer updates and the statistics that they use. None has a gradient."""

import numpy as np
from ops.test_optimizer import SGD_FORMS, SINGLE, group
from sweep_row import REFUSED, row


def update(name, inputs, **params):
    return row(name, inputs, gradient=REFUSED, **params)


def one(name, states, extra=(), **params):
    dtype = "float16" if "m" in states else "float32"
    return update(name, [*group(states, dtype=dtype), *extra], **params)


def two(name, states, extra=(), **params):
    dtype = "float16" if "m" in states else "float32"
    inputs = group(states, (3, 5), dtype) + group(states, (4,), dtype, seed=9)
    return update(name, [*inputs, *extra], **params)


RATES, DECAYS = (0.1, 0.2), (0.0, 0.01)
HALF = np.float32([0.5])
WEIGHT, GRADIENT, MASTER = group("m")
ADAMW = {"num_weights": 2, "lrs": RATES, "wds": DECAYS, "etas": (1, 2)}
LAMB = {"num_tensors": 2, "learning_rates": RATES, "wds": DECAYS, "step_count": (1, 3)}

ROWS = [
    *(one(name, states, **params) for name, states, params in SINGLE),
    *(two(name, states, num_weights=2, lrs=RATES, wds=DECAYS) for name, states, _ in SGD_FORMS),
    *(
        two(f"preloaded_{name}", states, np.float32([RATES, DECAYS]), num_weights=2)
        for name, states, _ in SGD_FORMS
    ),
    one("_adamw_update", "s+", [HALF], lr=0.1, eta=1),
    one("_mp_adamw_update", "s+m", [HALF], lr=0.1, eta=1),
    two("_multi_adamw_update", "s+", [HALF], **ADAMW),
    two("_multi_mp_adamw_update", "s+m", [HALF], **ADAMW),
    two("_multi_lamb_update", "s+", **LAMB),
    two("_multi_mp_lamb_update", "s+m", **LAMB),
    one("mp_lamb_update_phase1", "s+m", t=2, wd=0.1),
    one("lamb_update_phase2", "", [HALF, HALF], lr=0.1),
    update("mp_lamb_update_phase2", [WEIGHT.astype("float16"), GRADIENT, HALF, HALF, MASTER], lr=1),
    one("_sparse_adagrad_update", "+", lr=0.1),
    one("_contrib_group_adagrad_update", "", [np.ones((3, 1), "float32")], lr=0.1),
    update("all_finite", [WEIGHT]),
    update("multi_all_finite", [WEIGHT, GRADIENT], num_arrays=2),
    update("multi_sum_sq", [WEIGHT, GRADIENT], num_arrays=2),
    update("multi_lars", [np.float32(RATES)] * 4, eta=0.1, eps=1e-3),
    update("reset_arrays", [WEIGHT, GRADIENT], num_arrays=2),
]
