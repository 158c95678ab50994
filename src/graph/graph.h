#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/op.h"

namespace ingot {

enum class ValueId : uint32_t {};
using Values = std::vector<ValueId>;
constexpr size_t index_of(ValueId value) { return static_cast<size_t>(value); }

struct Node {
  Op op;
  Values inputs;
  Values outputs;
  std::vector<Condition> conditions;
  std::string source;  // for messages and profiles, such as: node "head/proj" (MatMul)
  std::vector<std::string> absorbed;  // the sources of other nodes whose work this one took over
};

struct Value {
  TensorType type;
  std::optional<uint32_t> producer;  // none for an input of the graph
};

// Each node comes after those that make its inputs and set its symbols. A subgraph captures no
// values: they are its inputs. It does see the symbols of the graphs around it.
struct Graph {
  // Deques, so that references stay valid while a builder adds more.
  std::deque<Node> nodes;
  std::deque<Value> values;
  Values inputs;
  Values outputs;

  const TensorType& type(ValueId value) const { return values[index_of(value)].type; }
  const Node* producer(ValueId value) const;
  // Null unless a Constant makes the value.
  const Tensor* constant(ValueId value) const;

  // Null unless a T makes the value.
  template <Primitive T>
  const T* made_by(ValueId value) const {
    const Node* node = producer(value);
    return node != nullptr ? node->op.as<T>() : nullptr;
  }
};

// Visits every symbol in the node's fields and subgraphs, some more than once.
void for_each_symbol(const Node& node, const std::function<void(const Symbol&)>& visit);

// Only what the outputs need, in a valid order that makes each value close to its first use.
Graph pruned(const Graph& graph);

std::string to_string(const Graph& graph);

}  // namespace ingot
