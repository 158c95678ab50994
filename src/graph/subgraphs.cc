#include "graph/subgraphs.h"

#include "graph/ops/control.h"

namespace ingot {

void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    if (const auto* op = node.op.as<If>()) {
      for_each_node(*op->then_branch, visit);
      for_each_node(*op->else_branch, visit);
    } else if (const auto* loop = node.op.as<Loop>()) {
      for_each_node(*loop->body, visit);
    }
  }
}

void edit_subgraphs(Graph& graph, const std::function<void(Graph&)>& edit) {
  const auto edited = [&](const GraphPtr& subgraph) {
    auto copy = std::make_shared<Graph>(*subgraph);
    edit(*copy);
    return copy;
  };
  for (Node& node : graph.nodes) {
    if (const auto* op = node.op.as<If>()) {
      node.op = If{edited(op->then_branch), edited(op->else_branch), op->results, op->defines};
    } else if (const auto* loop = node.op.as<Loop>()) {
      node.op = Loop{edited(loop->body), loop->carried, loop->results, loop->defines};
    }
  }
}

}  // namespace ingot
