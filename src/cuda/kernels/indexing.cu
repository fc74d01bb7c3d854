// Gathers, scatters, scans, sorts and ranges.

// The offset of an index along an axis, from its extent, its step and whether it wraps.
template <class E> DEVICE I64 offset_of(const E& e, I64 index) {
    const I64 extent = INTEGER(0);
    return INTEGER(1) * (INTEGER(2) ? Mod(index, extent) : max(0LL, min(index, extent - 1)));
}

// out, index, the start of the line; as for offset_of
ADDRESSING(gather) { *AT(0) = AT(2)[offset_of(e, WHOLE(1))]; }
// value, index, the start of the line of sums; as for offset_of
ADDRESSING(scatter) { add_atomically(AT(2) + offset_of(e, WHOLE(1)), IN(0)); }

// position, index, the start of the owners. Each place gets the last position that names it.
ADDRESSING(claim) { atomicMax(AT(2) + WHOLE(1), WHOLE(0)); }
// out, owner, the start of the line of values; their step
ADDRESSING(overwrite) {
    if (WHOLE(1) >= 0) *AT(0) = AT(2)[WHOLE(1) * INTEGER(0)];
}

// out, x, position; distance, step. Sums over `distance` elements become sums over twice as many.
ADDRESSING(scan) { SET(0, WHOLE(2) < INTEGER(0) ? IN(1) : Add((C)widen(AT(1)[-INTEGER(0) * INTEGER(1)]), IN(1))); }

// the start of a line; its length, its step. Each sum is rounded before the next.
ADDRESSING(short_scan) {
    const auto line = AT(0);
    for (Index i = 1, step = INTEGER(1); i < INTEGER(0); i++)
        line[i * step] = To<typename Operand<0>::Type>::from(Add((C)widen(line[(i - 1) * step]), (C)widen(line[i * step])));
}

// position, the starts of the merged order, of the order and of the keys; line length, run length,
// whether it ascends. Each element finds its place among the neighbouring run by bisection.
ADDRESSING(merge) {
    const I64 at = WHOLE(0), run = INTEGER(1), own_start = at / run * run, other_start = own_start ^ run;
    const I64 own = AT(2)[at];
    const C key = widen(AT(3)[own]);
    I64 low = other_start, high = max(low, min(other_start + run, INTEGER(0)));
    while (low < high) {
        const I64 middle = (low + high) / 2;
        const C other = widen(AT(3)[AT(2)[middle]]);
        const bool is_equal = other == key || (other != other && key != key);
        const bool is_smaller = other < key || key != key;
        if (is_equal ? other_start < own_start : is_smaller == INTEGER(2)) low = middle + 1;
        else high = middle;
    }
    AT(1)[min(own_start, other_start) + (at - own_start) + (low - other_start)] = own;
}

// out, position, start, step; repeat
POINTWISE(range) { SET(0, Add(IN(2), Mul((C)(WHOLE(1) / INTEGER(0)), IN(3)))); }
