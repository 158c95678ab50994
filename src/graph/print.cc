// A graph as text, for people.
#include <fmt/ranges.h>

#include "graph/graph.h"
#include "graph/ops/custom.h"
#include "graph/ops/map.h"

namespace ingot {
namespace {

std::string text_of(const Graph& graph, const std::string& indent);

std::string text_of(const Attribute& attribute, const std::string& indent) {
  const auto text = [&]<class T>(const T& x) -> std::string {
    if constexpr (std::is_same_v<T, Tensor>) {
      const bool is_readable = x.size() == 1 && !is_storage_only(x.dtype());
      return is_readable ? fmt::format("{}", x.as_double(0)) : "...";
    } else if constexpr (std::is_same_v<T, GraphPtr>) {
      return "{\n" + text_of(*x, indent + "  ") + indent + "}";
    } else if constexpr (std::is_same_v<T, Attribute::List>) {
      std::vector<std::string> items;
      items.reserve(x.size());
      for (const Attribute& item : x) items.push_back(text_of(item, indent));
      return fmt::format("[{}]", fmt::join(items, ","));
    } else {
      return fmt::format("{}", x);
    }
  };
  return std::visit(text, attribute.value);
}

std::string fields_of(const Op& op, const std::string& indent) {
  if (const auto* map = op.as<Map>()) return format_as(map->program);
  if (const auto* custom = op.as<Custom>()) return custom->name;
  return text_of(op.attributes(), indent);
}

std::string names_of(const Graph& graph, const Values& values, bool with_types) {
  std::vector<std::string> names;
  for (const ValueId value : values) {
    names.push_back(fmt::format("%{}", index_of(value)));
    if (with_types) names.back() += fmt::format(": {}", graph.type(value));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string text_of(const Graph& graph, const std::string& indent) {
  std::string text = fmt::format("{}inputs {}\n", indent, names_of(graph, graph.inputs, true));
  for (const Node& node : graph.nodes) {
    text +=
        fmt::format("{}{} = {}({}) {}", indent, names_of(graph, node.outputs, true), node.op.name(),
                    names_of(graph, node.inputs, false), fields_of(node.op, indent));
    if (!node.source.empty()) text += "  # " + node.source;
    for (const std::string& source : node.absorbed) text += " + " + source;
    text += '\n';
  }
  return text + fmt::format("{}outputs {}\n", indent, names_of(graph, graph.outputs, false));
}

}  // namespace

std::string format_as(const Program& program) {
  std::vector<Fn> functions;
  functions.reserve(program.code.size());
  for (const Instruction& instruction : program.code) functions.push_back(instruction.fn);
  return fmt::format("{}", fmt::join(functions, "+"));
}

std::string to_string(const Graph& graph) { return text_of(graph, ""); }

}  // namespace ingot
