// Resizing, pooling over regions and the suppression of boxes, as in the host loops of ops/.

// The two pixels that a position lies between, and the share of the second.
struct Taps {
    Index low, high;
    C share;

    DEVICE C weight_of(Index at) const { return (at == low ? 1 - share : 0) + (at == high ? share : 0); }
    DEVICE C blend(C of_low, C of_high) const { return (1 - share) * of_low + share * of_high; }
};

template <class T> DEVICE C interpolated(const T* corner, Taps down, Taps across, Index row_step, Index column_step) {
    const auto along = [&](const T* row) {
        return across.blend(widen(row[across.low * column_step]), widen(row[across.high * column_step]));
    };
    return down.blend(along(corner + down.low * row_step), along(corner + down.high * row_step));
}

// One axis of a resizing, from three numbers: the two extents, and the step in the operand that is read.
struct ResizeAxis {
    Index from, to, step;
    bool aligns_corners;

    template <class E> DEVICE ResizeAxis(const E& e, int axis)
        : from(INTEGER(1 + 3 * axis)), to(INTEGER(2 + 3 * axis)), step(INTEGER(3 + 3 * axis)), aligns_corners(INTEGER(0)) {}

    DEVICE Taps taps(Index index) const {
        const F32 position = to == 1 ? 0
            : aligns_corners ? __fmul_rn((F32)(from - 1) / (F32)(to - 1), index)
                             : (F32)__dadd_rn(__dmul_rn((F32)from / (F32)to, index + 0.5), -0.5);
        const Index low = min((Index)fmaxf(position, 0), from - 1);
        return {low, min(low + 1, from - 1), fmaxf(position, 0) - low};
    }
    // The first position of the result whose lower pixel is not below `at`.
    DEVICE Index first_from(Index at) const {
        Index low = 0, high = to;
        while (low < high) {
            const Index middle = (low + high) / 2;
            if (taps(middle).low < at) low = middle + 1;
            else high = middle;
        }
        return low;
    }
};

// out, row, column, the corner of x; whether the corners align, two axes
ADDRESSING(resize) {
    const ResizeAxis down(e, 0), across(e, 1);
    SET(0, interpolated(AT(3), down.taps(WHOLE(1)), across.taps(WHOLE(2)), down.step, across.step));
}

// out, row, column, the corner of the head; as above
ADDRESSING(resize_gradient) {
    const ResizeAxis down(e, 0), across(e, 1);
    const Index y = WHOLE(1), x = WHOLE(2), left = across.first_from(x - 1), right = across.first_from(x + 1);
    F64 total = 0;
    for (Index i = down.first_from(y - 1), end = down.first_from(y + 1); i < end; i++) {
        F64 sum = 0;
        for (Index j = left; j < right; j++) sum += across.taps(j).weight_of(x) * widen(AT(3)[i * down.step + j * across.step]);
        total += down.taps(i).weight_of(y) * sum;
    }
    SET(0, total);
}

// The samples of one bin of a region along one axis.
struct Samples {
    C start, size, count;
    I64 first, end;
    Index extent;

    template <class E> DEVICE Samples(const E& e, C from, C to, I64 index, int axis) : extent(INTEGER(6 + axis)) {
        const C scale = NUMBER(0), shift = INTEGER(2) ? 0.5 : 0;
        from = from * scale - shift, to = to * scale - shift;
        size = (INTEGER(2) || !(to - from < 1) ? to - from : 1) / INTEGER(4 + axis);
        start = from + index * size;
        count = INTEGER(1) > 0 ? INTEGER(1) : ceil(size);
        // The region may be huge, so skip to the image. Samples are over half a pixel apart.
        first = INTEGER(1) > 0 ? 0 : max(0LL, min(To<I64>::from((-2 - start) / (size / count)), 1LL << 62));
        end = INTEGER(1) > 0 ? INTEGER(1) : min(first + 2 * extent + 10, To<I64>::from(count));
    }
    DEVICE C position(I64 i) const { return start + (i + C(0.5)) * size / count; }
    DEVICE bool is_inside(I64 i) const { return position(i) >= -1 && position(i) <= extent; }
    DEVICE Taps taps(I64 i) const {
        const C at = Clip(position(i), 0, extent - 1);
        return {(Index)at, min((Index)at + 1, extent - 1), at - (Index)at};
    }
};

// Calls `visit(the corner of a plane, the two taps, their weight)` for each sample of a bin.
// pooled, channel, row, column, the start of the region, the corner of the images; scale, sample ratio,
// whether it is aligned, whether it is sensitive to position, the two extents of a result and of an
// image, the batch, the four steps of the images, the step in a region
template <class E, class Visit> DEVICE void each_sample(const E& e, Visit visit) {
    const auto number = [&](int i) -> C { return widen(AT(4)[i * INTEGER(13)]); };
    if (!(number(0) > -1 && number(0) < INTEGER(8))) return;
    const I64 channel = INTEGER(3) ? (WHOLE(1) * INTEGER(4) + WHOLE(2)) * INTEGER(5) + WHOLE(3) : WHOLE(1);
    const auto plane = AT(5) + (I64)number(0) * INTEGER(9) + channel * INTEGER(10);
    const Samples down(e, number(2), number(4), WHOLE(2), 0), across(e, number(1), number(3), WHOLE(3), 1);
    for (I64 i = down.first; i < down.end; i++)
        for (I64 j = across.first; j < across.end && down.is_inside(i); j++)
            if (across.is_inside(j)) visit(plane, down.taps(i), across.taps(j), 1 / (down.count * across.count));
}

ADDRESSING(align_regions) {
    C sum = 0;
    each_sample(e, [&](auto plane, Taps down, Taps across, C weight) {
        sum += weight * interpolated(plane, down, across, INTEGER(11), INTEGER(12));
    });
    SET(0, sum);
}

// The first operand is the head, and the images are sums.
ADDRESSING(align_regions_gradient) {
    each_sample(e, [&](auto plane, Taps down, Taps across, C weight) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const C share = (i / 2 ? down.share : 1 - down.share) * (i % 2 ? across.share : 1 - across.share);
            const Index y = i / 2 ? down.high : down.low, x = i % 2 ? across.high : across.low;
            add_atomically(plane + y * INTEGER(11) + x * INTEGER(12), IN(0) * weight * share);
        }
    });
}

template <class T> DEVICE T area(T left, T top, T right, T bottom) { return Relu(right - left) * Relu(bottom - top); }

// the state of each box, its place in the order, the starts of the survivors' places and of the boxes;
// the largest overlap. The boxes are best first, and each is four corners and a class.
BLOCK(suppress) {
    enum { UNFIT, STANDING, HIDDEN };
    const auto& e = line.start;
    const auto states = AT(0);
    const C limit = NUMBER(0);
    for (Index i = 0, kept = 0; i < line.len && states[i] != UNFIT; i++) {
        if (states[i] == HIDDEN) continue;
        if (line.is_leader()) AT(2)[kept++] = AT(1)[i];
        const C *best = AT(3) + i * 5, left = best[0], top = best[1], right = best[2], bottom = best[3], kind = best[4];
        for (Index j = i + 1 + line.lane; j < line.len && states[j] != UNFIT; j += blockDim.x) {
            const C* other = AT(3) + j * 5;
            if (states[j] == HIDDEN || other[4] != kind) continue;
            const C shared = area(Maximum(left, other[0]), Maximum(top, other[1]), Minimum(right, other[2]), Minimum(bottom, other[3]));
            const C both = area(left, top, right, bottom) + area(other[0], other[1], other[2], other[3]);
            if (shared / (both - shared) > limit) states[j] = HIDDEN;
        }
        __syncthreads();
    }
}
