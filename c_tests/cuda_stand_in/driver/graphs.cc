// Graphs that are captured from one stream, and so are a list of work.
#include "driver.h"

namespace {
struct Graph {
  int device;
  std::vector<Work> list;
};

struct Graphs {
  Handles<CUgraph, Graph> captured;
  Handles<CUgraphExec, Graph> ready;
};

Graphs& graphs() {
  static Graphs& state = *new Graphs;
  return state;
}
}  // namespace

CUresult cuStreamBeginCapture_v2(CUstream handle, int) {
  return guarded(__func__, [&] {
    Stream& stream = current_stream(handle);
    if (stream.captured) fault(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    stream.captured.emplace();
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return guarded(__func__, [&] {
    Stream& stream = current_stream(handle);
    if (!stream.captured) fault(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    out(graph) = graphs().captured.add({stream.device, std::move(*stream.captured)});
    stream.captured.reset();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* launches, CUgraph graph, u64) {
  return guarded(__func__, [&] { out(launches) = graphs().ready.add(graphs().captured[graph]); });
}

CUresult cuGraphLaunch(CUgraphExec launches, CUstream handle) {
  return guarded(__func__, [&] {
    const Graph& graph = graphs().ready[launches];
    require_current(graph.device, "the graph");
    for (const Work& work : graph.list) {
      enqueue(current_stream(handle), work.actor.name, work.run, work.uses[0], work.uses[1]);
    }
    driver().launches++;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return guarded(__func__, [&] { graphs().captured.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec launches) {
  return guarded(__func__, [&] { graphs().ready.remove(launches); });
}
