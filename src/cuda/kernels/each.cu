// Runs the body for each element.

extern "C" __global__ void NAME(const Words words) {
    const Index len = words.at[LENGTHS], step = (Index)gridDim.x * blockDim.x;
    for (Index i = (Index)blockIdx.x * blockDim.x + threadIdx.x; i < len; i += step) {
        const Element e = Element{words}.moved<0>(i);
        BODY;
    }
}
