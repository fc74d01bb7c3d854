// Random numbers. The generator is ChaCha8, so that the GPU draws the CPU's words.
// The operands are the first of the elements that one block of 16 words serves, and its position.
// The first numbers are the four words of the key, the blocks in a stream, and the elements in all.

DEVICE void quarter_round(unsigned& a, unsigned& b, unsigned& c, unsigned& d) {
    a += b, d ^= a, d = d << 16 | d >> 16;
    c += d, b ^= c, b = b << 12 | b >> 20;
    a += b, d ^= a, d = d << 8 | d >> 24;
    c += d, b ^= c, b = b << 7 | b >> 25;
}

// Sets each element to `draw(its N words)`.
template <int N, class E, class Draw> DEVICE void draw_block(const E& e, Draw draw) {
    const U64 counter = WHOLE(1) % INTEGER(4), stream = WHOLE(1) / INTEGER(4);
    unsigned start[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574}, x[16];
#pragma unroll
    for (int i = 0; i < 6; i++) {
        const U64 word = i < 4 ? INTEGER(i) : i == 4 ? counter : stream;
        start[4 + 2 * i] = word, start[5 + 2 * i] = word >> 32;
    }
#pragma unroll
    for (int i = 0; i < 16; i++) x[i] = start[i];
#pragma unroll 1
    for (int round = 0; round < 8; round += 2) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int column = i % 4, slant = i / 4;
            quarter_round(x[column], x[4 + (column + slant) % 4], x[8 + (column + 2 * slant) % 4], x[12 + (column + 3 * slant) % 4]);
        }
    }
#pragma unroll
    for (int i = 0; i < 16; i++) x[i] += start[i];

    typedef typename Operand<0>::Type T;
    Run<T, 16 / N> values;
#pragma unroll
    for (int i = 0; i < 16 / N; i++) values.at[i] = To<T>::from(draw(x + i * N));
    const I64 left = INTEGER(5) - WHOLE(1) * (16 / N);
    if (left >= 16 / N && (U64)AT(0) % 16 == 0) *(Run<T, 16 / N>*)AT(0) = values;
    else {
#pragma unroll
        for (int i = 0; i < 16 / N; i++)
            if (i < left) AT(0)[i] = values.at[i];
    }
}

// From 0 up to, but never, 1.
DEVICE F64 narrow_unit(const unsigned* words) { return words[0] * 0x1p-32; }
DEVICE F64 wide_unit(const unsigned* words) { return (((U64)words[1] << 32 | words[0]) >> 11) * 0x1p-53; }

// limit, the value from it on, the value below it
ADDRESSING(bernoulli) {
    const C above = NUMBER(7), below = NUMBER(8);
    draw_block<1>(e, [&](const unsigned* words) { return words[0] < INTEGER(6) ? below : above; });
}

// low, high. Rounding can reach the bound that is excluded.
ADDRESSING(uniform) {
    draw_block<1>(e, [&](const unsigned* words) {
        const F32 value = __dadd_rn(NUMBER(6), __dmul_rn(narrow_unit(words), NUMBER(7) - NUMBER(6)));
        return value == (F32)NUMBER(7) ? (F32)NUMBER(6) : value;
    });
}

ADDRESSING(narrow_units) { draw_block<1>(e, [](const unsigned* words) { return narrow_unit(words); }); }
ADDRESSING(wide_units) { draw_block<2>(e, [](const unsigned* words) { return wide_unit(words); }); }

// Box and Muller's method, which unlike the CPU's takes a fixed number of words.
ADDRESSING(normal) {
    draw_block<4>(e, [](const unsigned* words) {
        return sqrt(-2 * log((C)(1 - wide_unit(words)))) * cospi((C)(2 * wide_unit(words + 2)));
    });
}
