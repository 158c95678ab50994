// An ONNX model as plain structs, so that the importer compiles without protobuf's headers.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "graph/module.h"

namespace ingot::importer {

struct TypeDef {
  std::string text;            // such as "seq(tensor(float))"
  std::optional<DType> dtype;  // none for strings, maps and whatever else Ingot cannot hold
  bool is_sequence = false;
  bool is_optional = false;
  std::optional<std::vector<DeclaredDim>> shape;
};

struct ValueDef {
  std::string name;
  TypeDef type;
};

struct GraphDef;

struct AttributeDef {
  std::string name;
  std::string reference;  // in a function's body, the caller's attribute that this one stands for
  std::variant<std::monostate, int64_t, float, std::string, Tensor, TypeDef, Ints,
               std::vector<float>, std::vector<std::string>, std::shared_ptr<const GraphDef>>
      value;
  std::string encoded;  // the AttributeProto, from which libonnx builds an operator's body

  // Null unless the value is a graph.
  const GraphDef* graph() const {
    const auto* held = std::get_if<std::shared_ptr<const GraphDef>>(&value);
    return held != nullptr ? held->get() : nullptr;
  }
};

struct NodeDef {
  std::string name;
  std::string domain;  // empty for ONNX's own
  std::string op_type;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeDef> attributes;
};

struct GraphDef {
  std::vector<ValueDef> inputs;
  std::vector<ValueDef> outputs;
  std::map<std::string, Tensor> initializers;
  std::vector<NodeDef> nodes;
};

// Versions, by domain.
using Opsets = std::map<std::string, int64_t>;

struct FunctionDef {
  GraphDef body;
  Opsets opsets;
  std::vector<AttributeDef> defaults;
};

struct ModelDef {
  std::string path;
  GraphDef graph;
  Opsets opsets;
  std::map<std::string, FunctionDef> functions;  // by qualified name
  Metadata metadata;
  std::set<std::string> unsupported_types;  // of constants, which are left empty
};

// Such as "Add" or "com.microsoft.Gelu".
std::string qualified_name(const std::string& domain, const std::string& name,
                           const std::string& overload = {});

// Null if there is none of that name.
const AttributeDef* find_attribute(const std::vector<AttributeDef>& attributes,
                                   std::string_view name);

// The names that the graph's nodes and outputs read, once for each reading, subgraphs included.
std::vector<std::string_view> names_read(const GraphDef& graph);

// Each node after those that make its inputs. ONNX demands that order, but tools that edit graphs
// often break it.
std::vector<NodeDef> in_running_order(std::vector<NodeDef> nodes);

}  // namespace ingot::importer
