"""The fused RNN and the products of attention."""

import numpy as np
from ops.test_recurrent import MODES, network
from ops.test_sequence_models import attention_cases
from sweep_row import REFUSED, row

from .products import doubles


def recurrent(mode, lengths=None, **params):
    inputs, params = network(mode, (5, 2, 3), "float64", state_size=3, bidirectional=True, **params)
    if lengths is None:
        return row("RNN", inputs, training=True, random="p" in params, **params)
    return row("RNN", [*inputs, np.array(lengths)], use_sequence_length=True, empty=[], **params)


def attention(kind, shapes):
    empty = REFUSED if "valatt" in kind else [len(shapes) - 1]
    return row(f"_contrib_interleaved_matmul_{kind}", doubles(*shapes), heads=2, empty=empty)


ROWS = [
    *(recurrent(mode) for mode in MODES),
    *(recurrent(mode, [2, 4]) for mode in MODES),
    recurrent("gru", p=0.5),
    recurrent("lstm", projection_size=2),
    recurrent("lstm", [5, 1], projection_size=2),
    recurrent("lstm", lstm_state_clip_min=-0.2, lstm_state_clip_max=0.3),
    *(attention(kind, shapes) for kind, shapes in attention_cases(3, 5, 2, 2, 3).items()),
]
