// Folds the body's values over the second group of axes. Several lanes of a block share a result,
// and the rows of the grid share out its terms, each for a partial result of its own.

typedef TOTAL Sum;

struct Largest {
    static DEVICE Sum start() { return To<Sum>::from(-INFINITE); }
    static DEVICE Sum join(Sum a, Sum b) { return Maximum(a, b); }
};
struct Smallest {
    static DEVICE Sum start() { return To<Sum>::from(INFINITE); }
    static DEVICE Sum join(Sum a, Sum b) { return Minimum(a, b); }
};
struct LargestNumber : Largest {
    static DEVICE Sum join(Sum a, Sum b) { return b > a ? b : a; }
};
struct Total {
    static DEVICE Sum start() { return 0; }
    static DEVICE Sum join(Sum a, Sum b) { return Add(a, b); }
};
struct Product {
    static DEVICE Sum start() { return 1; }
    static DEVICE Sum join(Sum a, Sum b) { return Mul(a, b); }
};

extern "C" __global__ void NAME(const Words words) {
    __shared__ Sum partials[256];
    const Index results = words.at[LENGTHS], count = words.at[LENGTHS + 1];
    const unsigned lanes = words.at[1] / 2, rows = blockDim.x / lanes, thread = threadIdx.x;
    const bool lanes_are_neighbours = words.at[1] % 2;
    const unsigned lane = lanes_are_neighbours ? thread % lanes : thread / rows;
    const unsigned row = lanes_are_neighbours ? thread / lanes : thread % rows;
    const unsigned lane_distance = lanes_are_neighbours ? 1 : rows;

    for (Index first = (Index)blockIdx.x * rows; first < results; first += (Index)gridDim.x * rows) {
        const bool exists = first + (Index)row < results;
        Element result = Element{words}.moved<0>(exists ? first + row : 0);
        Sum sum = JOIN::start();
        for (Index i = blockIdx.y * lanes + lane; exists && i < count; i += gridDim.y * lanes) {
            const Element e = result.moved<1>(i);
            sum = JOIN::join(sum, (Sum)(BODY));
        }
        for (unsigned half = lanes / 2; half > 0; half /= 2) {
            partials[thread] = sum;
            __syncthreads();
            if (lane < half) sum = JOIN::join(sum, partials[thread + half * lane_distance]);
            __syncthreads();
        }
        result.offsets[0] += (Index)blockIdx.y * (Index)words.at[0];
        if (exists && lane == 0) result.set<0>(sum);
    }
}
