// Softmax, normalisation and pooling, in both directions.

// out, x, position, length, largest, total; scale, whether it is the logarithm
#define SCALED (IN(1) * (C)NUMBER(0))
#define IS_USED (WHOLE(2) < WHOLE(3))
TERM(softmax_largest) { return IS_USED ? SCALED : (C)-INFINITE; }
TERM(softmax_total) { return IS_USED ? exp(SCALED - IN(4)) : C(0); }
ROUTINE(softmax) {
    const C lead = SCALED - IN(4);
    SET(0, !IS_USED ? C(0) : INTEGER(1) ? lead - log(IN(5)) : exp(lead) / IN(5));
}

// out, head, y, total; as above
TERM(softmax_share) { return INTEGER(1) ? IN(1) : IN(1) * IN(2); }
ROUTINE(softmax_gradient) {
    SET(0, (C)NUMBER(0) * (INTEGER(1) ? IN(1) - exp(IN(2)) * IN(3) : IN(2) * (IN(1) - IN(3))));
}

// out, x, centre, scale, shift; floor
ROUTINE(rescale) {
    const C value = (IN(1) - IN(2)) * IN(3) + IN(4), floor = NUMBER(0);
    SET(0, value < floor ? floor : value);
}

// out, x, centre, two factors, a divisor
TERM(weighted_distance) { return (IN(1) - IN(2)) * IN(3) * IN(4) / IN(5); }

// out, head, x, centre, slope, offset, scale
ROUTINE(project) { SET(0, (IN(1) - ((IN(2) - IN(3)) * IN(4) + IN(5))) * IN(6)); }

// out, head, x, gamma, mean, deviation, sum of scaled heads, the same times standard values; width
ROUTINE(layer_norm_gradient) {
    const C trend = ((IN(2) - IN(4)) / IN(5) * IN(7) + IN(6)) / (C)INTEGER(0);
    SET(0, (IN(1) * IN(3) - trend) / IN(5));
}

// One spatial axis of a pooling, from seven numbers. A size of 0 means adaptive windows.
struct PoolAxis {
    I64 size, stride, pad, counts_padding, extent, out_extent, step;

    template <class E> DEVICE PoolAxis(const E& e, int axis) {
        const int at = 1 + 7 * axis;
        size = INTEGER(at), stride = INTEGER(at + 1), pad = INTEGER(at + 2), counts_padding = INTEGER(at + 3);
        extent = INTEGER(at + 4), out_extent = INTEGER(at + 5), step = INTEGER(at + 6);
    }
    DEVICE I64 clip(I64 at) const { return max(0LL, min(at, extent)); }
    DEVICE I64 start(I64 i) const { return size ? clip(i * stride - pad) : i * extent / out_extent; }
    DEVICE I64 end(I64 i) const {
        return size ? clip(i * stride + size - pad) : ((i + 1) * extent + out_extent - 1) / out_extent;
    }
    DEVICE C divisor(I64 i) const {
        return max(1LL, counts_padding ? min(size, extent + 2 * pad - i * stride) : end(i) - start(i));
    }
    // The windows that hold a position.
    DEVICE I64 first_over(I64 at) const {
        return size ? max(0LL, at + pad - size + stride) / stride : at * out_extent / extent;
    }
    DEVICE I64 end_over(I64 at) const {
        return min(out_extent, size ? (at + pad) / stride + 1 : ((at + 1) * out_extent + extent - 1) / extent);
    }
};

enum { POOL_MAX, POOL_SUM, POOL_MEAN };
#define POOL_AXES const PoolAxis depth(e, 0), height(e, 1), width(e, 2)
#define EACH_IN_WINDOW(i, j, k) \
    for (I64 z = depth.start(i), z_end = depth.end(i); z < z_end; z++) \
        for (I64 y = height.start(j), y_end = height.end(j); y < y_end; y++) \
            for (I64 x = width.start(k), x_end = width.end(k); x < x_end; x++)
#define POOLED(operand) (C)widen(AT(operand)[z * depth.step + y * height.step + x * width.step])

// out, three positions, the corner of x; the kind, three axes
ROUTINE(pool) {
    POOL_AXES;
    C result = INTEGER(0) == POOL_MAX ? -INFINITE : 0;
    EACH_IN_WINDOW(WHOLE(1), WHOLE(2), WHOLE(3)) {
        const C value = POOLED(4);
        result = INTEGER(0) != POOL_MAX ? result + value : value > result ? value : result;
    }
    const C divisor = depth.divisor(WHOLE(1)) * height.divisor(WHOLE(2)) * width.divisor(WHOLE(3));
    SET(0, INTEGER(0) == POOL_MEAN ? result / divisor : result);
}

// out, three positions, the corners of x, of the head and of the result; as above, and the three
// steps of the head and the result. A maximum gives its head to the first element that has its value.
ROUTINE(pool_gradient) {
    POOL_AXES;
    const I64 z = WHOLE(1), y = WHOLE(2), x = WHOLE(3), own = (z * height.extent + y) * width.extent + x;
    C sum = 0;
    for (I64 i = depth.first_over(z), i_end = depth.end_over(z); i < i_end; i++)
        for (I64 j = height.first_over(y), j_end = height.end_over(y); j < j_end; j++)
            for (I64 k = width.first_over(x), k_end = width.end_over(x); k < k_end; k++) {
                const C head = widen(AT(5)[i * INTEGER(22) + j * INTEGER(23) + k * INTEGER(24)]);
                if (INTEGER(0) != POOL_MAX) {
                    sum += INTEGER(0) == POOL_SUM ? head : head / (depth.divisor(i) * height.divisor(j) * width.divisor(k));
                    continue;
                }
                const C peak = widen(AT(6)[i * INTEGER(25) + j * INTEGER(26) + k * INTEGER(27)]);
                bool is_first = POOLED(4) == peak;
                if (!is_first) continue;
                EACH_IN_WINDOW(i, j, k) is_first &= (z * height.extent + y) * width.extent + x >= own || POOLED(4) != peak;
                if (is_first) sum += head;
            }
    SET(0, sum);
}
