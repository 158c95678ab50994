#include "compiler/origins.h"

#include <algorithm>

#include "graph/ops/sources.h"
#include "graph/ops/views.h"

namespace ingot {
namespace {

// Views drift through a graph, and would carry their names to steps that have nothing of them.
bool computes(const Node& node) {
  const Op& op = node.op;
  return !op.as<Constant>() && !op.as<Reshape>() && !op.as<Transpose>() && !op.as<Slice>() &&
         !op.as<Expand>();
}

}  // namespace

void Origins::take_from(Node& node) {
  if (computes(node)) lost_.push_back({node.source, std::move(node.absorbed)});
}

void Origins::hand_to(Graph& graph, size_t first) {
  for (auto lost = lost_.rbegin(); lost != lost_.rend(); ++lost) {
    Node* heir = nullptr;  // the first with the same source, or else the last
    for (size_t index = first; index < graph.nodes.size(); ++index) {
      if (!computes(graph.nodes[index])) continue;
      heir = &graph.nodes[index];
      if (heir->source == lost->source) break;
    }
    if (heir == nullptr) break;
    std::vector<std::string>& names = heir->absorbed;
    // Into the longer list, so that a long chain of rewrites takes linear time.
    if (names.size() < lost->absorbed.size()) std::swap(names, lost->absorbed);
    std::ranges::move(lost->absorbed, std::back_inserter(names));
    const bool is_known =
        lost->source == heir->source || (!names.empty() && lost->source == names.back());
    if (!is_known) names.push_back(std::move(lost->source));
  }
  clear();
}

}  // namespace ingot
