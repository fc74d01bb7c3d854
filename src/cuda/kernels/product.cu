// A tiled product. The groups of axes are the batch, the rows, the columns and the depth. A block of
// 256 threads computes 64x64 results, and the rows of the grid share out the depth.

constexpr int TILE = 64, DEPTH = 16, EACH = 4;

// Loads a tile of operand I, whose lines are the positions of a group of axes.
template <int I, int Group, bool AlongDepth> struct Loader {
    Index line_offsets[EACH];
    bool line_exists[EACH];

    static DEVICE int line(int i) { return AlongDepth ? threadIdx.x / DEPTH + i * 16 : threadIdx.x % TILE; }
    static DEVICE int step(int i) { return AlongDepth ? threadIdx.x % DEPTH : threadIdx.x / TILE + i * 4; }

    DEVICE Loader(const Element& batch, Index first) {
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            line_exists[i] = first + line(i) < (Index)batch.words.at[LENGTHS + Group];
            line_offsets[i] = batch.template moved<Group>(line_exists[i] ? first + line(i) : 0).offsets[I];
        }
    }

    DEVICE void fetch(C (&values)[EACH], const Words& words, Index first) const {
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            values[i] = 0;
            if (line_exists[i] && first + step(i) < (Index)words.at[LENGTHS + 3]) {
                Element e = Element{words}.template moved<3>(first + step(i));
                e.offsets[I] += line_offsets[i];
                values[i] = IN(I);
            }
        }
    }

    static DEVICE void store(C (&tile)[DEPTH][TILE + 4], const C (&values)[EACH]) {
#pragma unroll
        for (int i = 0; i < EACH; i++) tile[step(i)][line(i)] = values[i];
    }
};

template <bool RowsAlongDepth, bool ColumnsAlongDepth> DEVICE void multiply(const Words& words) {
    __shared__ __align__(16) C a[DEPTH][TILE + 4];
    __shared__ __align__(16) C b[DEPTH][TILE + 4];
    const Index rows = words.at[LENGTHS + 1], columns = words.at[LENGTHS + 2], depth = words.at[LENGTHS + 3];
    const Index down = (rows + TILE - 1) / TILE, across = (columns + TILE - 1) / TILE;
    const int row = threadIdx.x / 16 * EACH, column = threadIdx.x % 16 * EACH;

    for (Index tile = blockIdx.x; tile < (Index)words.at[1]; tile += gridDim.x) {
        const Index top = tile / across % down * TILE, left = tile % across * TILE;
        Element batch = Element{words}.moved<0>(tile / across / down);
        const Loader<1, 1, RowsAlongDepth> of_a(batch, top);
        const Loader<2, 2, ColumnsAlongDepth> of_b(batch, left);
        const bool has_results = top + row < rows && left + column < columns;
        C sums[EACH][EACH] = {}, next_a[EACH], next_b[EACH];

        // The next tiles are on their way while these are multiplied.
        Index k = blockIdx.y * DEPTH;
        of_a.fetch(next_a, words, k);
        of_b.fetch(next_b, words, k);
        while (k < depth) {
            of_a.store(a, next_a);
            of_b.store(b, next_b);
            __syncthreads();
            k += gridDim.y * DEPTH;
            of_a.fetch(next_a, words, k);
            of_b.fetch(next_b, words, k);
            if (has_results) {
#pragma unroll
                for (int step = 0; step < DEPTH; step++)
#pragma unroll
                    for (int i = 0; i < EACH * EACH; i++)
                        sums[i / EACH][i % EACH] += a[step][row + i / EACH] * b[step][column + i % EACH];
            }
            __syncthreads();
        }
        batch.offsets[0] += (Index)blockIdx.y * (Index)words.at[0];
#pragma unroll
        for (int i = 0; i < EACH * EACH; i++) {
            const Index y = top + row + i / EACH, x = left + column + i % EACH;
            if (y < rows && x < columns) batch.moved<1>(y).moved<2>(x).set<0>(sums[i / EACH][i % EACH]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(256) NAME(const Words words) { multiply<ALONG_DEPTH>(words); }
