// Trains a convolutional network with mxnet-cpp, keeps its best weights by copying them there and
// back, and predicts with them. The original has damaged convolution weights on such copies.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include <mxnet-cpp/MxNetCpp.h>

using namespace mxnet::cpp;
using Arrays = std::map<std::string, NDArray>;

// Linking fails unless the library is remx.
extern "C" int RemxGetInfo(const char **version, const char **isa, int *threads);

constexpr mx_uint BATCH = 64, SIDE = 12, CLASSES = 2;

static void require(bool holds, const char *what) {
    std::printf("%s %s\n", holds ? "ok     " : "FAILED ", what);
    if (!holds) std::exit(1);
}

static std::vector<float> values_of(NDArray array) {
    std::vector<float> values;
    array.SyncCopyToCPU(&values);
    return values;
}

// Noisy stripes, which run across in class 0 and down in class 1.
struct Batch {
    std::vector<float> images, labels;

    explicit Batch(std::mt19937 &random) {
        std::normal_distribution<float> noise(0, 1.5);
        for (mx_uint image = 0; image < BATCH; image++) {
            const mx_uint label = random() % CLASSES, phase = random() % 4;
            labels.push_back(label);
            for (mx_uint pixel = 0; pixel < SIDE * SIDE; pixel++) {
                const mx_uint position = label ? pixel % SIDE : pixel / SIDE;
                images.push_back(((position + phase) % 4 < 2 ? 1 : -1) + noise(random));
            }
        }
    }

    void feed(Arrays &arrays) const {
        arrays["data"].SyncCopyFromCPU(images);
        arrays["label"].SyncCopyFromCPU(labels);
    }

    float accuracy(const std::vector<float> &scores) const {
        int right = 0;
        for (mx_uint i = 0; i < BATCH; i++) right += (scores[2 * i + 1] > scores[2 * i]) == labels[i];
        return float(right) / BATCH;
    }
};

static Symbol network() {
    Symbol x = Symbol::Variable("data");
    for (const std::string name : {"conv1", "conv2"}) {
        x = Convolution(name, x, Symbol(name + "_weight"), Symbol(name + "_bias"), Shape(3, 3), 16);
        x = Activation(name + "_relu", x, ActivationActType::kRelu);
    }
    x = Pooling("pool", x, Shape(1, 1), PoolingPoolType::kAvg, true);
    x = FullyConnected("dense", x, Symbol("dense_weight"), Symbol("dense_bias"), CLASSES);
    return SoftmaxOutput("softmax", x, Symbol::Variable("label"));
}

static void copy_weights(const Arrays &from, Arrays &to) {
    for (const auto &entry : from) {
        if (entry.first != "data" && entry.first != "label") entry.second.CopyTo(&to[entry.first]);
    }
}

static std::vector<float> predict(Executor &executor, Arrays &arrays, const Batch &batch) {
    batch.feed(arrays);
    executor.Forward(false);
    return values_of(executor.outputs[0]);
}

int main() {
    const char *version;
    require(RemxGetInfo(&version, nullptr, nullptr) == 0, "the library is remx");
    const Context cpu = Context::cpu();
    Symbol net = network();
    Arrays live{{"data", NDArray(Shape(BATCH, 1, SIDE, SIDE), cpu)},
                {"label", NDArray(Shape(BATCH), cpu)}};
    net.InferArgsMap(cpu, &live, live);
    Arrays best;
    Xavier initializer;
    for (auto &entry : live) {
        if (entry.first == "data" || entry.first == "label") continue;
        initializer(entry.first, &entry.second);
        best[entry.first] = entry.second.Copy(cpu);
    }
    std::unique_ptr<Executor> executor(net.SimpleBind(cpu, live));
    std::unique_ptr<Optimizer> optimizer(OptimizerRegistry::Find("sgd"));
    optimizer->SetParam("lr", 0.05)->SetParam("momentum", 0.9)->SetParam("rescale_grad", 1. / BATCH);

    std::mt19937 random(1);
    const Batch validation(random);
    const auto names = net.ListArguments();
    float best_accuracy = -1;
    std::vector<float> best_scores;
    bool copies_change_nothing = true;
    for (int epoch = 0; epoch < 8; epoch++) {
        for (int step = 0; step < 10; step++) {
            Batch{random}.feed(live);
            executor->Forward(true);
            executor->Backward();
            for (size_t i = 0; i < names.size(); i++) {
                if (!best.count(names[i])) continue;
                optimizer->Update(i, executor->arg_arrays[i], executor->grad_arrays[i]);
            }
        }
        const auto scores = predict(*executor, live, validation);
        std::printf("        epoch %d: accuracy %.2f\n", epoch, validation.accuracy(scores));
        if (validation.accuracy(scores) <= best_accuracy) continue;
        best_accuracy = validation.accuracy(scores);
        best_scores = scores;
        copy_weights(live, best);
        copy_weights(best, live);
        copies_change_nothing &= predict(*executor, live, validation) == scores;
    }
    require(best_accuracy > 0.9, "the network learns");
    require(copies_change_nothing, "copying the weights there and back changes no score");

    live["conv2_weight"] = 0;
    require(predict(*executor, live, validation) != best_scores, "other weights give other scores");
    copy_weights(best, live);
    require(predict(*executor, live, validation) == best_scores, "the best weights come back");

    NDArray::Save("best.params", best);
    Arrays loaded = NDArray::LoadToMap("best.params");
    for (const char *name : {"data", "label"}) loaded[name] = live[name].Copy(cpu);
    std::unique_ptr<Executor> server(Symbol::LoadJSON(net.ToJSON()).SimpleBind(cpu, loaded));
    const Batch unseen(random);
    require(unseen.accuracy(predict(*server, loaded, unseen)) > 0.85, "the saved model predicts");
    return MXNotifyShutdown();
}
