// Runs the body for each element. With ROWS, each row of the grid has arrays of its own.

DEVICE void run(const Words& words) {
    const Index len = words.at[LENGTHS] / VECTOR, step = (Index)gridDim.x * blockDim.x;
#pragma unroll 1
    for (Index i = (Index)blockIdx.x * blockDim.x + threadIdx.x; i < len; i += step)
        visit_neighbours(Element{words}.moved<0>(i * VECTOR), [&](const auto& e, int) { BODY; });
}

#ifdef ROWS
struct Rows { Words at[ROWS]; };
extern "C" __global__ void NAME(const Rows rows) { run(rows.at[blockIdx.y]); }
#else
extern "C" __global__ void NAME(const Words words) { run(words); }
#endif
