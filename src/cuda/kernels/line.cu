// Runs the body for each line along the second group of axes. LANES threads share one, which is a
// part of a warp or a whole block. Each pass reads the line again, from the cache.

struct Line {
    const Element start;
    // It is 0 for the threads that are left over.
    const Index len;
    const unsigned lane;

    DEVICE bool is_leader() const { return lane == 0 && len > 0; }

    template <class Visit> DEVICE void each(Visit visit) const {
#pragma unroll 1
        for (Index i = lane * VECTOR; i < len; i += LANES * VECTOR)
            visit_neighbours(start.moved<1>(i), [&](const auto& e, int) { visit(e); });
    }

    // Every lane gets the result.
    template <class Join, class Term> DEVICE C fold(Join, Term term) const {
        TOTAL total = Join::template start<TOTAL>();
        each([&](const auto& e) { total = Join::join(total, (TOTAL)term(e)); });
#pragma unroll
        for (int distance = (LANES < 32 ? LANES : 32) / 2; distance > 0; distance /= 2)
            total = Join::join(total, __shfl_xor_sync(0xffffffff, total, distance));
#if LANES > 32
        __shared__ TOTAL of_warps[LANES / 32];
        if (lane % 32 == 0) of_warps[lane / 32] = total;
        __syncthreads();
        total = of_warps[0];
#pragma unroll
        for (int warp = 1; warp < LANES / 32; warp++) total = Join::join(total, of_warps[warp]);
        __syncthreads();
#endif
        return total;
    }
};

extern "C" __global__ void NAME(const Words words) {
    const Index lines = words.at[LENGTHS], rows = blockDim.x / LANES;
#pragma unroll 1
    for (Index first = blockIdx.x * rows; first < lines; first += gridDim.x * rows) {
        const Index own = first + threadIdx.x / LANES;
        const Line e{Element{words}.moved<0>(own < lines ? own : 0), own < lines ? (Index)words.at[LENGTHS + 1] : 0,
                     threadIdx.x % LANES};
        BODY;
    }
}
