"""A row of the registry sweep: one example call of one operator.

Each file of `sweep_rows` has a list `ROWS`. An operator may have several rows, and needs one.
"""

from dataclasses import dataclass

# What `gradient` may be, besides a list of the inputs to check against finite differences.
FLOATS = "every input of a float dtype agrees with finite differences"
ZERO = "every gradient is zero"
REFUSED = "asking for a gradient is an error"
DEFINED = "it is not the derivative, as in a loss layer: the family's own tests check its value"


@dataclass
class Row:
    name: str
    inputs: list
    params: dict
    gradient: object
    empty: object
    training: bool
    random: bool
    sized_by_data: bool


def row(
    name,
    inputs=(),
    /,
    *,
    gradient=FLOATS,
    empty=None,
    training=False,
    random=False,
    sized_by_data=False,
    **params,
):
    """`inputs` are small NumPy arrays; float64 gives the sharpest check of gradients.

    The sweep also calls the operator with no rows in some inputs: those listed in `empty`, or by
    default those with as many rows as the first. `empty=REFUSED` expects a clear error instead.
    """
    return Row(name, list(inputs), params, gradient, empty, training, random, sized_by_data)


def rows(names, inputs=(), /, **options):
    """The same row for each of the names in a space-separated text."""
    return [row(name, inputs, **options) for name in names.split()]
