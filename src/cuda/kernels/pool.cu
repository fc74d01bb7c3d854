// Pooling, in both directions.

// One spatial axis of a pooling, from seven numbers. A size of 0 means adaptive windows.
struct PoolAxis {
    Index size, stride, pad, counts_padding, extent, out_extent, step;

    template <class E> DEVICE PoolAxis(const E& e, int axis) {
        const int at = 1 + 7 * axis;
        size = INTEGER(at), stride = INTEGER(at + 1), pad = INTEGER(at + 2), counts_padding = INTEGER(at + 3);
        extent = INTEGER(at + 4), out_extent = INTEGER(at + 5), step = INTEGER(at + 6);
    }
    DEVICE Index clip(Index at) const { return max(Index(0), min(at, extent)); }
    DEVICE Index start(Index i) const { return size ? clip(i * stride - pad) : i * extent / out_extent; }
    DEVICE Index end(Index i) const {
        return size ? clip(i * stride + size - pad) : ((i + 1) * extent + out_extent - 1) / out_extent;
    }
    DEVICE C divisor(Index i) const {
        return max(Index(1), counts_padding ? min(size, extent + 2 * pad - i * stride) : end(i) - start(i));
    }
    // The windows that hold a position.
    DEVICE Index first_over(Index at) const {
        return size ? max(Index(0), at + pad - size + stride) / stride : at * out_extent / extent;
    }
    DEVICE Index end_over(Index at) const {
        return min(out_extent, size ? (at + pad) / stride + 1 : ((at + 1) * out_extent + extent - 1) / extent);
    }
};

enum { POOL_MAX, POOL_SUM, POOL_MEAN };
#define POOL_AXES const PoolAxis depth(e, 0), height(e, 1), width(e, 2)
#define EACH_IN_WINDOW(i, j, k) \
    for (Index z = depth.start(i), z_end = depth.end(i); z < z_end; z++) \
        for (Index y = height.start(j), y_end = height.end(j); y < y_end; y++) \
            for (Index x = width.start(k), x_end = width.end(k); x < x_end; x++)
#define POOLED(operand) (C)widen(AT(operand)[z * depth.step + y * height.step + x * width.step])

// out, three positions, the corner of x; the kind, three axes
ADDRESSING(pool) {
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
ADDRESSING(pool_gradient) {
    POOL_AXES;
    const Index z = WHOLE(1), y = WHOLE(2), x = WHOLE(3), own = (z * height.extent + y) * width.extent + x;
    C sum = 0;
    for (Index i = depth.first_over(z), i_end = depth.end_over(z); i < i_end; i++)
        for (Index j = height.first_over(y), j_end = height.end_over(y); j < j_end; j++)
            for (Index k = width.first_over(x), k_end = width.end_over(x); k < k_end; k++) {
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
