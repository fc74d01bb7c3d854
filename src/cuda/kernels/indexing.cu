// Gathers, scatters, scans, sorts, ranges and random numbers.

// The offset of an index along an axis, from its extent, its step and whether it wraps.
template <class E> DEVICE I64 offset_of(const E& e, I64 index) {
    const I64 extent = INTEGER(0);
    return INTEGER(1) * (INTEGER(2) ? Mod(index, extent) : max(0LL, min(index, extent - 1)));
}

DEVICE void add_atomically(F32* sum, F32 value) { atomicAdd(sum, value); }
DEVICE void add_atomically(I64* sum, I64 value) { atomicAdd((U64*)sum, (U64)value); }
#if __CUDA_ARCH__ >= 600
DEVICE void add_atomically(F64* sum, F64 value) { atomicAdd(sum, value); }
#endif

// out, index, the start of the line; as for offset_of
ROUTINE(gather) { *AT(0) = AT(2)[offset_of(e, WHOLE(1))]; }
// value, index, the start of the line of sums; as for offset_of
ROUTINE(scatter) { add_atomically(AT(2) + offset_of(e, WHOLE(1)), IN(0)); }

// out, x, position; distance, step. Sums over `distance` elements become sums over twice as many.
ROUTINE(scan) { SET(0, WHOLE(2) < INTEGER(0) ? IN(1) : Add((C)widen(AT(1)[-INTEGER(0) * INTEGER(1)]), IN(1))); }

// position, the starts of the merged order, of the order and of the keys; line length, run length,
// whether it ascends. Each element finds its place among the neighbouring run by bisection.
ROUTINE(merge) {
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
ROUTINE(range) { SET(0, Add(IN(2), Mul((C)(WHOLE(1) / INTEGER(0)), IN(3)))); }

DEVICE void quarter_round(unsigned& a, unsigned& b, unsigned& c, unsigned& d) {
    a += b, d ^= a, d = d << 16 | d >> 16;
    c += d, b ^= c, b = b << 12 | b >> 20;
    a += b, d ^= a, d = d << 8 | d >> 24;
    c += d, b ^= c, b = b << 7 | b >> 25;
}

// The first of 16 words, their position; the four words of the key, the blocks in a stream.
// It is ChaCha8, so that the GPU draws the CPU's numbers.
ROUTINE(random_words) {
    const U64 counter = WHOLE(1) % INTEGER(4), stream = WHOLE(1) / INTEGER(4);
    unsigned start[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574}, x[16];
#pragma unroll
    for (int i = 0; i < 6; i++) {
        const U64 word = i < 4 ? INTEGER(i) : i == 4 ? counter : stream;
        start[4 + 2 * i] = word, start[5 + 2 * i] = word >> 32;
    }
#pragma unroll
    for (int i = 0; i < 16; i++) x[i] = start[i];
    for (int round = 0; round < 8; round += 2) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int column = i % 4, slant = i / 4;
            quarter_round(x[column], x[4 + (column + slant) % 4], x[8 + (column + 2 * slant) % 4], x[12 + (column + 3 * slant) % 4]);
        }
    }
#pragma unroll
    for (int i = 0; i < 16; i++) AT(0)[i] = x[i] + start[i];
}

// out, word; limit, the value from it on, the value below it
ROUTINE(bernoulli) { SET(0, (C)((unsigned)WHOLE(1) < INTEGER(0) ? NUMBER(2) : NUMBER(1))); }

// out, word; low, high. Rounding can reach the bound that is excluded.
ROUTINE(uniform) {
    const F32 value = __dadd_rn(NUMBER(0), __dmul_rn((unsigned)WHOLE(1) * 0x1p-32, NUMBER(1) - NUMBER(0)));
    SET(0, value == (F32)NUMBER(1) ? (F32)NUMBER(0) : value);
}
