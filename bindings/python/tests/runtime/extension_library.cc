// Operators, partitioners and a graph pass, on the lib_api.h of the original's wheel.
// Each of the variables REFUSES_TO_START and LACKS_A_RULE spoils the library in one way.

#include <cstring>
#include <stdexcept>

#include "mxnet/lib_api.h"

using namespace mxnet::ext;
using Attributes = std::unordered_map<std::string, std::string>;
using Shapes = std::vector<std::vector<unsigned>>;
using Tensors = std::vector<MXTensor>;

template <int INPUTS, int OUTPUTS>
MXReturnValue arity(const Attributes &, int *inputs, int *outputs) {
    *inputs = INPUTS, *outputs = OUTPUTS;
    return MX_SUCCESS;
}

MXReturnValue all_floats(const Attributes &, std::vector<int> *inputs, std::vector<int> *outputs) {
    if (inputs->at(0) != kFloat32) {
        MX_ERROR_MSG << "only float32 will do";
        return MX_FAIL;
    }
    std::fill(inputs->begin(), inputs->end(), kFloat32);
    std::fill(outputs->begin(), outputs->end(), kFloat32);
    return MX_SUCCESS;
}

template <class Fact>
MXReturnValue like_the_first(const Attributes &, std::vector<Fact> *inputs, std::vector<Fact> *outputs) {
    std::fill(inputs->begin(), inputs->end(), Fact(inputs->at(0)));
    std::fill(outputs->begin(), outputs->end(), inputs->at(0));
    return MX_SUCCESS;
}

#define PLAIN_OP(name, inputs, outputs)       \
    REGISTER_OP(name)                         \
        .setParseAttrs(arity<inputs, outputs>) \
        .setInferType(all_floats)             \
        .setInferShape(like_the_first<std::vector<unsigned>>)

float *floats(Tensors *all, int index) { return all->at(index).data<float>(); }

// factor * x * weight and x + weight, by way of a workspace.
MXReturnValue product_and_sum(const Attributes &attributes, Tensors *in, Tensors *out, const OpResource &resource) {
    float factor = std::stof(attributes.at("factor"));
    int64_t count = in->at(0).size();
    float *products = static_cast<float *>(resource.alloc_cpu(count * sizeof(float)));
    for (int64_t i = 0; i < count; i++) products[i] = floats(in, 0)[i] * floats(in, 1)[i];
    for (int64_t i = 0; i < count; i++) {
        floats(out, 0)[i] = factor * products[i];
        floats(out, 1)[i] = floats(in, 0)[i] + floats(in, 1)[i];
    }
    return MX_SUCCESS;
}

// It is given two heads, the two inputs and the two outputs.
MXReturnValue product_and_sum_gradient(const Attributes &attributes, Tensors *in, Tensors *out, const OpResource &) {
    float factor = std::stof(attributes.at("factor"));
    for (int side = 0; side < 2; side++)
        for (int64_t i = 0; i < in->at(0).size(); i++)
            floats(out, side)[i] = factor * floats(in, 0)[i] * floats(in, 3 - side)[i] + floats(in, 1)[i];
    return in->size() == 6 ? MX_SUCCESS : MX_FAIL;
}

PLAIN_OP(product_and_sum, 2, 2).setForward(product_and_sum, "cpu").setBackward(product_and_sum_gradient, "cpu");

extern "C" {
int states_alive = 0;
int uncaught_exception() { return std::uncaught_exception(); }
}

// Multiplies by the number of its forward passes so far.
struct Counter : CustomStatefulOp {
    int passes = 0;
    Counter() { states_alive++; }
    ~Counter() { states_alive--; }

    MXReturnValue Forward(Tensors *in, Tensors *out, const OpResource &resource) override {
        passes++;
        return Backward(in, out, resource);
    }

    MXReturnValue Backward(Tensors *in, Tensors *out, const OpResource &) override {
        for (int64_t i = 0; i < in->at(0).size(); i++) floats(out, 0)[i] = passes * floats(in, 0)[i];
        return MX_SUCCESS;
    }
};

PLAIN_OP(times_passes, 1, 1).setCreateOpState(
    [](const Attributes &, const MXContext &, const Shapes &, const std::vector<int>, CustomStatefulOp **made) {
        *made = CustomStatefulOp::create<Counter>();
        return MX_SUCCESS;
    }, "cpu");

PLAIN_OP(accumulate, 2, 1)
    .setMutateInputs([](const Attributes &, std::vector<int> *written) {
        written->push_back(1);
        return MX_SUCCESS;
    })
    .setForward([](const Attributes &, Tensors *in, Tensors *out, const OpResource &) {
        for (int64_t i = 0; i < in->at(0).size(); i++) floats(out, 0)[i] = floats(in, 1)[i] += floats(in, 0)[i];
        return MX_SUCCESS;
    }, "cpu");

PLAIN_OP(version_of, 1, 1).setForward([](const Attributes &, Tensors *in, Tensors *out, const OpResource &) {
    floats(out, 0)[0] = in->at(0).verID % 1000000;
    return MX_SUCCESS;
}, "cpu");

PLAIN_OP(noise, 1, 1).setForward([](const Attributes &, Tensors *in, Tensors *out, const OpResource &resource) {
    std::uniform_real_distribution<float> uniform;
    for (int64_t i = 0; i < in->at(0).size(); i++)
        floats(out, 0)[i] = uniform(resource.get_cpu_rand_states()[i % 2 * (MX_NUM_CPU_RANDOM_STATES - 1)]);
    return MX_SUCCESS;
}, "cpu");

// Keeps the storage type. The attribute `shift` moves the indices.
PLAIN_OP(sparse_negative, 1, 1)
    .setInferSType(like_the_first<int>)
    .setForward([](const Attributes &attributes, Tensors *in, Tensors *out, const OpResource &resource) {
        MXSparse *x = in->at(0).data<MXSparse>(), *y = out->at(0).data<MXSparse>();
        int64_t offsets = in->at(0).stype == kCSRStorage ? x->indptr_len : 0;
        int shift = attributes.count("shift") ? std::stoi(attributes.at("shift")) : 0;
        resource.alloc_sparse(y, 0, x->indices_len, offsets);
        std::copy(x->indptr, x->indptr + offsets, y->indptr);
        for (int64_t i = 0; i < x->indices_len; i++) y->indices[i] = x->indices[i] + shift;
        for (int64_t i = 0; i < x->data_len; i++) static_cast<float *>(y->data)[i] = -static_cast<float *>(x->data)[i];
        return MX_SUCCESS;
    }, "cpu");

struct OwnError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

PLAIN_OP(failing, 1, 1).setForward([](const Attributes &attributes, Tensors *, Tensors *, const OpResource &) {
    if (attributes.at("by") == "error") throw OwnError("an error of its own");
    if (attributes.at("by") == "number") throw 7;
    MX_ERROR_MSG << "it gives up";
    return MX_FAIL;
}, "cpu");

// The GPU tests set this to the driver's cuMemcpyDtoDAsync.
extern "C" {
int (*copy_on_gpu)(void *to, void *from, size_t bytes, void *stream) = nullptr;
}

PLAIN_OP(gpu_copy, 1, 1).setForward([](const Attributes &, Tensors *in, Tensors *out, const OpResource &resource) {
    size_t bytes = in->at(0).size() * sizeof(float);
    void *workspace = resource.alloc_gpu(bytes), *stream = resource.get_cuda_stream();
    bool works = in->at(0).ctx.dev_type == "gpu" && resource.get_gpu_rand_states() &&
                 !copy_on_gpu(workspace, floats(in, 0), bytes, stream) &&
                 !copy_on_gpu(floats(out, 0), workspace, bytes, stream);
    return works ? MX_SUCCESS : MX_FAIL;
}, "gpu");

bool is_simple(const Node *node) { return node->op == "square" || node->op == "elemwise_add"; }

// Runs a subgraph of the simple operators, and multiplies by an extra input if there is one.
struct Evaluator : CustomStatefulOp {
    Graph *graph;
    explicit Evaluator(const std::string &json) : graph(Graph::fromString(json)) {}
    ~Evaluator() { delete graph; }

    MXReturnValue Forward(Tensors *in, Tensors *out, const OpResource &) override {
        float factor = in->size() > graph->inputs.size() ? floats(in, in->size() - 1)[0] : 1;
        for (int64_t i = 0; i < in->at(0).size(); i++) {
            std::map<const Node *, float> values;
            int next_input = 0;
            for (size_t at = 0; at < graph->size(); at++) {
                const Node *node = graph->getNode(at);
                auto operand = [&](int index) { return values.at(node->inputs.at(index).node); };
                float value = node->op == "null"     ? floats(in, next_input++)[i]
                              : node->op == "square" ? operand(0) * operand(0)
                                                     : operand(0) + operand(1);
                values[node] = value;
            }
            for (size_t j = 0; j < out->size(); j++) floats(out, j)[i] = factor * values.at(graph->outputs[j].node);
        }
        return MX_SUCCESS;
    }
};

REGISTER_OP(_evaluator).setIsSubgraphOp().setCreateOpState(
    [](const Attributes &attributes, const MXContext &, const Shapes &, const std::vector<int>, CustomStatefulOp **made) {
        *made = CustomStatefulOp::create<Evaluator>(attributes.at(MX_STR_SUBGRAPH_SYM_JSON));
        return MX_SUCCESS;
    }, "cpu");

// With the option `apart`, the two kinds of operator never share a region.
MXReturnValue mark_simple(const Graph *graph, std::vector<int> *marks, const Attributes &options) {
    if (options.count("fail")) return MX_FAIL;
    for (size_t at = 0; at < graph->size(); at++)
        if (is_simple(graph->getNode(at))) marks->at(at) = options.count("apart") ? graph->getNode(at)->op.size() : -1;
    return MX_SUCCESS;
}

// Notes the first element of each weight that the subgraph reads.
MXReturnValue review(const Graph *subgraph, int number, bool *accepts, const Attributes &options, Attributes *notes) {
    *accepts = !options.count("reject") || std::stoi(options.at("reject")) != number;
    for (Node *input : subgraph->inputs)
        if (input->attrs.at("isArg") == "True" && input->tensor)
            (*notes)["first_of_" + input->attrs.at("argName")] = std::to_string(input->tensor->data<float>()[0]);
    return MX_SUCCESS;
}

REGISTER_PARTITIONER(by_marks)
    .addStrategy("simple", "_evaluator")
    .setSupportedOps("simple", mark_simple)
    .setReviewSubgraph("simple", review);

// Grows towards the outputs only, and keeps no region of one node.
struct Chains : CustomOpSelector {
    const Graph *graph;
    explicit Chains(const Graph *graph) : graph(graph) {}
    bool Select(int node) override { return is_simple(graph->getNode(node)); }
    bool SelectInput(int, int) override { return false; }
    bool SelectOutput(int, int reader) override { return Select(reader); }
    void Filter(const std::vector<int> &offered, std::vector<int> *kept) override {
        if (offered.size() > 1) *kept = offered;
    }
};

REGISTER_PARTITIONER(by_selector)
    .addStrategy("chains", "_evaluator")
    .setCreateSelector("chains", [](const Graph *graph, CustomOpSelector **made, const Attributes &) {
        *made = new Chains(graph);
        return MX_SUCCESS;
    });

// Gives each evaluator a new argument that holds `factor`, and adds 1 to the first element of `x`.
REGISTER_PASS(add_factor).setBody([](Graph *graph, const Attributes &options) {
    for (size_t at = 0, count = graph->size(); at < count; at++) {
        Node *node = graph->getNode(at);
        if (node->name == "x" && node->tensor) node->tensor->data<float>()[0] += 1;
        if (node->op != "_evaluator") continue;
        Node *factor = graph->addNode(node->name + "_factor", "null");
        factor->alloc_arg({1}, MXContext::CPU(0), kFloat32);
        factor->tensor->data<float>()[0] = std::stof(options.at("factor"));
        factor->outputs.push_back({node, static_cast<int>(node->inputs.size())});
        graph->inputs.push_back(factor);
        node->inputs.push_back({factor, 0});
        node->attrs[MX_STR_EXTRA_INPUTS] = "1";
    }
    return MX_SUCCESS;
});

MXReturnValue initialize(int version) {
    if (getenv("LACKS_A_RULE"))
        Registry<CustomOp>::get()->add("unfinished").setParseAttrs(arity<1, 1>).setForward(product_and_sum, "cpu");
    if (getenv("REFUSES_TO_START")) {
        MX_ERROR_MSG << "it dislikes " << version;
        return MX_FAIL;
    }
    return version == 10901 ? MX_SUCCESS : MX_FAIL;
}
