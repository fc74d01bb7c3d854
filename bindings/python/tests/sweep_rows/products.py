"""Matrix products and convolutions."""

from operator_check import values
from sweep_row import REFUSED, row


def doubles(*shapes):
    return [values(*shape, dtype="float64", seed=i) for i, shape in enumerate(shapes)]


ROWS = [
    row("dot", doubles((2, 3), (3, 4))),
    row("batch_dot", doubles((2, 3, 4), (2, 5, 4)), transpose_b=True),
    row("khatri_rao", doubles((2, 3), (4, 3)), num_args=2, gradient=REFUSED),
    row("FullyConnected", doubles((2, 3, 2), (4, 6), (4,)), num_hidden=4),
    row("Convolution", doubles((3, 2, 5, 5), (4, 2, 3, 3), (4,)), kernel=(3, 3), num_filter=4),
    row("Convolution_v1", doubles((3, 2, 5, 5), (4, 2, 3, 3), (4,)), kernel=(3, 3), num_filter=4),
    row("Deconvolution", doubles((3, 2, 4), (2, 4, 3)), kernel=(3,), stride=(2,), num_filter=4),
]
