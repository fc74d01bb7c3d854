// Fits y = 3x + 1 by gradient descent, with autograd through the C API.
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <mxnet/c_api.h>
#include <nnvm/c_api.h>

using Array = std::shared_ptr<void>;

static void check(int status) {
    if (status != 0) throw std::runtime_error(MXGetLastError());
}

static Array array_of(const std::vector<float> &values) {
    const int cpu = 1;
    const uint32_t length = values.size();
    NDArrayHandle handle;
    check(MXNDArrayCreate(&length, 1, cpu, 0, 0, &handle));
    Array array(handle, MXNDArrayFree);
    check(MXNDArraySyncCopyFromCPU(handle, values.data(), length));
    return array;
}

// Calls an operator with one output, which goes into `out` if that is given.
static Array call(const char *name, const std::vector<Array> &inputs,
                  const std::map<std::string, std::string> &parameters = {}, Array out = nullptr) {
    std::vector<NDArrayHandle> handles;
    for (const auto &input : inputs) handles.push_back(input.get());
    std::vector<const char *> keys, values;
    for (const auto &parameter : parameters) {
        keys.push_back(parameter.first.c_str());
        values.push_back(parameter.second.c_str());
    }
    OpHandle op;
    check(NNGetOpHandle(name, &op));
    NDArrayHandle given = out.get(), *outputs = out ? &given : nullptr;
    int count = out ? 1 : 0;
    check(MXImperativeInvoke(op, handles.size(), handles.data(), &count, &outputs, keys.size(),
                             keys.data(), values.data()));
    return out ? out : Array(outputs[0], MXNDArrayFree);
}

struct Weight {
    Array value = array_of({0}), gradient = array_of({0});

    Weight() {
        NDArrayHandle value_handle = value.get(), gradient_handle = gradient.get();
        uint32_t write = 1;
        check(MXAutogradMarkVariables(1, &value_handle, &write, &gradient_handle));
    }

    void step() { call("sgd_update", {value, gradient}, {{"lr", "0.1"}}, value); }

    float read() const {
        float number;
        check(MXNDArraySyncCopyToCPU(value.get(), &number, 1));
        return number;
    }
};

int main() {
    const Array x = array_of({-1, 0, 1, 2}), y = array_of({-2, 1, 4, 7});
    Weight slope, offset;
    for (int step = 0; step < 100; step++) {
        int was_recording;
        check(MXAutogradSetIsRecording(1, &was_recording));
        Array line = call("broadcast_add", {call("broadcast_mul", {x, slope.value}), offset.value});
        Array loss = call("mean", {call("square", {call("elemwise_sub", {line, y})})});
        check(MXAutogradSetIsRecording(0, &was_recording));
        NDArrayHandle head = loss.get();
        check(MXAutogradBackward(1, &head, nullptr, 0));
        slope.step();
        offset.step();
    }
    std::printf("y = %.3f x + %.3f\n", slope.read(), offset.read());
    check(MXNotifyShutdown());
}
