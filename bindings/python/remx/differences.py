"""How far remx's array is from the original's."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# A gradient is allowed this many tolerances. Inputs that round to the other side of a ReLU's
# corner move it far more than they move any value: by 3% in a ResNet-20.
_GRADIENT_ALLOWANCE = 50
# That noise has no direction, so a gradient that is a multiple of the original's is allowed less.
_SCALED_GRADIENT_ALLOWANCE = 2
# Decoders and resizers differ by a few levels.
_PIXEL_ALLOWANCE = 30
# A sum that should be 0 comes out as rounding, which differs wholly between the libraries.
_NEGLIGIBLE = 1e-6
# A gradient that should be 0, such as that of a bias before BatchNorm, is all rounding. So none is
# measured against less than this share of the largest gradient of its pass.
_GRADIENT_FLOOR = 1e-3
# The original's rounding in such a gradient grows with the feature maps, and remx's hardly does.
# Each is a share of the largest gradient of the pass.
_MOST_ORIGINAL_ROUNDING = 1e-2
_MOST_OWN_ROUNDING = 1e-5


@dataclass
class Difference:
    name: str
    # Both are infinite where shapes, dtypes, NaNs or infinities differ.
    absolute: float
    # As a share of the reference's `measure`.
    relative: float
    measure: str = "largest value"
    # How many times the tolerance it may be.
    allowance: int = 1

    def exceeds(self, tolerance: float) -> bool:
        return self.relative > self.allowance * tolerance

    def facts(self) -> dict[str, Any]:
        sizes = {"absolute": self.absolute, "relative": self.relative}
        return {"name": self.name} | {k: v if math.isfinite(v) else None for k, v in sizes.items()}

    def __str__(self) -> str:
        if math.isinf(self.absolute):
            return f"{self.name} has another shape or dtype, or NaN or infinity in other places"
        return f"{self.absolute:.3g} in {self.name}, or {self.relative:.3g} of its {self.measure}"


def _as_numbers(array: Any) -> Any:
    # bfloat16 comes as the upper half of a float32's bits.
    return (array.view("u2").astype("u4") << 16).view("f4") if array.dtype.names else array


def _errors(got: Any, reference: Any) -> tuple[Any, Any] | None:
    """The errors and the finite reference values, or None if the arrays are not alike."""
    if (got.shape, got.dtype) != (reference.shape, reference.dtype):
        return None
    got, reference = _as_numbers(got), _as_numbers(reference)
    finite = np.isfinite(reference)
    if not np.isfinite(got[finite]).all() or not np.array_equal(
        got[~finite], reference[~finite], equal_nan=True
    ):
        return None
    wanted = reference[finite].astype(np.longdouble if got.itemsize == 8 else np.float64)
    return got[finite] - wanted, wanted


def largest(array: Any) -> float:
    return float(np.abs(array).max(initial=0))


def typical(array: Any) -> float:
    """The root mean square of the finite values."""
    numbers = _as_numbers(array)
    numbers = numbers[np.isfinite(numbers)].astype(np.float64)
    return math.sqrt(np.dot(numbers, numbers) / numbers.size) if numbers.size else 0.0


def rounding(array: Any) -> float:
    """The gap between neighbouring numbers of the array's dtype, as a share of their size."""
    if array.dtype.names:
        return 2.0**-7
    return float(np.finfo(array.dtype).eps) if array.dtype.kind == "f" else 0.0


def difference(name: str, got: Any, reference: Any) -> Difference:
    if (found := _errors(got, reference)) is None:
        return Difference(name, math.inf, math.inf)
    absolute, scale = map(largest, found)
    return Difference(name, absolute, absolute / (scale or 1))


def value_difference(name: str, got: Any, reference: Any) -> Difference:
    found = difference(name, got, reference)
    return found if found.absolute > _NEGLIGIBLE else replace(found, relative=0.0)


def pixel_difference(name: str, got: Any, reference: Any) -> Difference:
    return replace(difference(name, got, reference), allowance=_PIXEL_ALLOWANCE)


def _is_parallel(one: Any, other: Any) -> bool:
    return bool(abs(np.dot(one, other)) > 0.99 * one.size * typical(one) * typical(other))


def _are_rounding(got: Any, wanted: Any, largest_of_pass: float) -> bool:
    """A gradient that was lost is exactly 0, and one that was scaled keeps its direction."""
    return (
        0 < typical(got) < _MOST_OWN_ROUNDING * largest_of_pass
        and typical(got) < typical(wanted) < _MOST_ORIGINAL_ROUNDING * largest_of_pass
        and not _is_parallel(got, wanted)
    )


def gradient_difference(name: str, got: Any, reference: Any, largest_of_pass: float) -> Difference:
    if (found := _errors(got, reference)) is None:
        return Difference(name, math.inf, math.inf)
    (errors, wanted), (absolute, size) = found, map(typical, found)
    own, floor = wanted + errors, _GRADIENT_FLOOR * largest_of_pass
    if _are_rounding(own, wanted, largest_of_pass):
        return Difference(name, absolute, 0.0, "root mean square")
    # Below the floor the original's may be all rounding, of which 0 is no wrong multiple.
    is_real = size >= floor or _is_parallel(own, wanted)
    is_multiple = is_real and errors.size >= 8 and _is_parallel(errors, wanted)
    allowance = _SCALED_GRADIENT_ALLOWANCE if is_multiple else _GRADIENT_ALLOWANCE
    scale = max(size, floor)
    return Difference(name, absolute, absolute / (scale or 1), "root mean square", allowance)


def update_difference(name: str, got: Any, reference: Any, before: Any) -> Difference:
    """Measured against the change, which can be a millionth of the weight."""
    found, change = _errors(got, reference), _errors(before, reference)
    if found is None or change is None:
        return difference(name, got, reference)
    absolute, size = map(largest, found)
    beyond_rounding = max(0.0, absolute - 16 * rounding(got) * size)
    relative = beyond_rounding / (largest(change[0]) or absolute or 1)
    return Difference(name, absolute, relative, "largest change")
