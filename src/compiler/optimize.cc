#include "compiler/optimize.h"

#include "compiler/rules.h"
#include "graph/ops/control.h"

namespace ingot {
namespace {

void optimize_graph(Graph& graph, const PassObserver& observe = {});

GraphPtr optimized(const GraphPtr& graph) {
  auto copy = std::make_shared<Graph>(*graph);
  optimize_graph(*copy);
  return copy;
}

void optimize_graph(Graph& graph, const PassObserver& observe) {
  using namespace rules;
  graph = pruned(graph);
  for (Node& node : graph.nodes) {
    if (const auto* op = node.op.as<If>()) {
      node.op =
          If{optimized(op->then_branch), optimized(op->else_branch), op->results, op->defines};
    } else if (const auto* loop = node.op.as<Loop>()) {
      node.op = Loop{optimized(loop->body), loop->carried, loop->results, loop->defines};
    }
  }

  // A value may have had two readers when a rule saw it, and one later, so passes repeat.
  const auto repeat = [&](std::initializer_list<Rule> list) {
    constexpr int kMostPasses = 3;
    int passes = 1;
    while (rewrite(graph, list) && passes < kMostPasses) ++passes;
  };
  repeat({merge_views, sink_expand, drop_neutral, expand_power, sink_transpose,
          sink_transpose_past_reshape, fold_into_weights, fold_pad, find_activation, find_normalize,
          find_attention});
  if (observe) observe("simplify", graph);
  repeat({merge_views, fuse_epilogue, fuse_maps});
  if (observe) observe("fuse", graph);
  rewrite(graph, std::vector{nest_concats(), pack_weights()});
  if (observe) observe("encode", graph);
}

}  // namespace

void optimize(Module& module, const PassObserver& observe) {
  optimize_graph(module.graph, observe);
}

}  // namespace ingot
