"""What rewritten code calls, under the name `__remx__`. Nothing here imports NumPy first."""

# ruff: noqa: F401

from operator import add, floordiv, mod, mul, pow, sub, truediv

from .arithmetic import PLAIN, number, operands, peek, right_operand, storable
from .changed import function
from .removed import attribute, everything, removed, stand_in
