#include "onnx/keep.h"

#include <fnmatch.h>

#include <unordered_set>

namespace ingot::importer {

std::vector<ValueDef> tensors_to_keep(const GraphDef& graph,
                                      const std::set<std::string>& patterns) {
  if (patterns.empty()) return {};
  std::unordered_set<std::string_view> made;
  for (const NodeDef& node : graph.nodes) made.insert(node.outputs.begin(), node.outputs.end());
  made.erase("");
  const std::vector<std::string_view> read = names_read(graph);

  std::unordered_set<std::string_view> wanted;
  for (const std::string& pattern : patterns) {
    if (made.contains(pattern)) {
      wanted.insert(pattern);
      continue;
    }
    bool is_used = false;
    for (const std::string_view name : read) {
      if (!made.contains(name) || fnmatch(pattern.c_str(), std::string(name).c_str(), 0) != 0)
        continue;
      wanted.insert(name);
      is_used = true;
    }
    if (!is_used) {
      throw InvalidArgument("no node of the main graph makes a tensor that matches {:?}", pattern);
    }
  }
  for (const ValueDef& output : graph.outputs) wanted.erase(output.name);

  std::vector<ValueDef> kept;
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (wanted.contains(name)) kept.push_back({name});
    }
  }
  return kept;
}

}  // namespace ingot::importer
