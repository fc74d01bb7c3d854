// Folds the body's values over the second group of axes. Several lanes of a block share a result,
// and the rows of the grid share out its terms. Each row leaves a partial result, and the block that
// arrives last joins those, always in the same order.

typedef TOTAL Sum;
// The results of one thread, and the terms of one result that it reads at once.
constexpr int OWN = VECTOR_GROUP == 0 ? VECTOR : 1, STEP = VECTOR / OWN;
// So many loads are under way at once.
constexpr int UNROLL = VECTOR > 1 ? 4 : 1;

template <class T> struct Totals {
    T at[OWN][COUNT];

    DEVICE Totals() {
#pragma unroll
        for (int i = 0; i < OWN * COUNT; i++) (*this)[i] = JOIN::start<T>();
    }
    DEVICE T& operator[](int i) { return at[i / COUNT][i % COUNT]; }
    template <class Get> DEVICE void join(Get get) {
#pragma unroll
        for (int i = 0; i < OWN * COUNT; i++) (*this)[i] = JOIN::join((*this)[i], (T)get(i));
    }
};

template <class E> DEVICE auto terms_of(const E& e) { return as_few(BODY); }

// A few terms are joined in their own type, which saves conversions to that of the totals.
template <int N> DEVICE void take(Totals<Sum>& sums, const Element& result, Index first, Index apart) {
    Totals<typename decltype(terms_of(result))::Type> few;
#pragma unroll
    for (int i = 0; i < N; i++)
        visit_neighbours(result.moved<1>((first + i * apart) * STEP), [&](const auto& e, int number) {
            const auto terms = terms_of(e);
            auto& own = few.at[number % OWN];
#pragma unroll
            for (int k = 0; k < COUNT; k++) own[k] = JOIN::join(own[k], terms.at[k]);
        });
    sums.join([&](int i) { return few[i]; });
}

// Leaves the totals of all lanes in lane 0.
DEVICE void join_lanes(Totals<Sum>& sums, unsigned lane, unsigned lanes, unsigned lane_distance) {
    __shared__ Sum shared[OWN * COUNT][256];
#pragma unroll 1
    for (unsigned half = lanes / 2; half > 0; half /= 2) {
        if (half <= lane && lane < 2 * half)
#pragma unroll
            for (int i = 0; i < OWN * COUNT; i++) shared[i][threadIdx.x] = sums[i];
        __syncthreads();
        if (lane < half) sums.join([&](int i) { return shared[i][threadIdx.x + half * lane_distance]; });
    }
    __syncthreads();
}

// Whether every other row of the grid has left its partial results. The counter is zero again then.
DEVICE bool arrives_last(unsigned* arrivals) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicAdd(arrivals, 1) == gridDim.y - 1;
        if (is_last) *arrivals = 0;
    }
    __syncthreads();
    __threadfence();
    return is_last;
}

template <class E> DEVICE void store(const E& e, const Few<Sum, COUNT>& totals) { STORE; }

extern "C" __global__ void __launch_bounds__(256) NAME(const Words words) {
    const Index results = words.at[LENGTHS] / OWN, count = words.at[LENGTHS + 1] / STEP;
    const unsigned lanes = words.at[0] / 2, rows = blockDim.x / lanes, thread = threadIdx.x;
    const bool lanes_are_neighbours = words.at[0] % 2;
    const unsigned lane = lanes_are_neighbours ? thread % lanes : thread / rows;
    const unsigned row = lanes_are_neighbours ? thread / lanes : thread % rows;
    const unsigned lane_distance = lanes_are_neighbours ? 1 : rows;

#pragma unroll 1
    for (Index first = (Index)blockIdx.x * rows; first < results; first += (Index)gridDim.x * rows) {
        const Index own = first + row, apart = gridDim.y * lanes, end = own < results ? count : 0;
        const Element result = Element{words}.moved<0>(own < results ? own * OWN : 0);
        Totals<Sum> sums;
        Index i = blockIdx.y * lanes + lane;
#pragma unroll 1
        for (; UNROLL > 1 && i + (UNROLL - 1) * apart < end; i += UNROLL * apart) take<UNROLL>(sums, result, i, apart);
#pragma unroll 1
        for (; i < end; i += apart) take<1>(sums, result, i, apart);
        join_lanes(sums, lane, lanes, lane_distance);

        if (gridDim.y > 1) {
            const auto partials = [&](unsigned split) {
                return (volatile Sum*)words.at[1] + (split * (I64)results + own) * (OWN * COUNT);
            };
            if (own < results && lane == 0)
#pragma unroll
                for (int k = 0; k < OWN * COUNT; k++) partials(blockIdx.y)[k] = sums[k];
            if (!arrives_last((unsigned*)words.at[2] + blockIdx.x)) return;
            sums = Totals<Sum>();
#pragma unroll 1
            for (unsigned split = lane; own < results && split < gridDim.y; split += lanes)
                sums.join([&](int k) -> Sum { return partials(split)[k]; });
            join_lanes(sums, lane, lanes, lane_distance);
        }
        if (own < results && lane == 0)
#pragma unroll
            for (int number = 0; number < OWN; number++) {
                Few<Sum, COUNT> totals;
#pragma unroll
                for (int k = 0; k < COUNT; k++) totals.at[k] = sums.at[number][k];
                store(Element{words}.moved<0>(own * OWN + number), totals);
            }
    }
}
