"""`remx verify --script`: runs a whole program on the original, and then on remx in step with it.

The first run records what the program draws, reads back and learns. The second gets the same draws.
Each of its values is compared and then replaced by the original's, so that rounding does not grow
from step to step, and the program takes the same branches.
"""
