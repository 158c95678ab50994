// Rules propose, and one driver edits.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace ingot {

template <Primitive T>
struct Ref {
  const T& op;
  const Node& node;

  ValueId input(size_t index) const { return node.inputs[index]; }
};

// What a rule sees: one node, all that leads to it, and a builder for its replacement. A rule never
// removes anything. Whatever loses its last reader goes, be it old or something that the rule
// built.
class Site : public Builder {
 public:
  Site(Graph& graph, const std::vector<int64_t>& readers);

  void move_to(const Node& node);
  const Node& node() const { return *node_; }
  ValueId operand(size_t index) const { return node_->inputs[index]; }
  ValueId result() const { return node_->outputs[0]; }
  // For a builder of the rule's own, which only adds.
  Graph& editable_graph() { return editable_; }

  template <Primitive T>
  const T* op() const {
    return node_->op.as<T>();
  }

  template <Primitive T>
  std::optional<Ref<T>> producer(ValueId value) const {
    const T* op = graph().made_by<T>(value);
    if (op == nullptr) return std::nullopt;
    return Ref<T>{*op, *graph().producer(value)};
  }

  // Whether it is read once and is no output, so that taking over its work would save that work.
  bool is_private(ValueId value) const {
    return index_of(value) < readers_.size() && readers_[index_of(value)] == 1;
  }
  template <Primitive T>
  std::optional<Ref<T>> private_producer(ValueId value) const {
    return is_private(value) ? producer<T>(value) : std::nullopt;
  }

  // The arguments, if a Map of just that function makes the value.
  const Values* arguments(ValueId value, Fn fn) const;
  const Tensor* known(ValueId value) const { return graph().constant(value); }
  // The value of a float constant with one element.
  std::optional<double> number(ValueId value) const;
  // For `fn` of something and a float constant with one element: the two, in that order. Only Add
  // and Mul may have them the other way round.
  std::optional<std::pair<ValueId, double>> with_number(ValueId value, Fn fn) const;

 private:
  Graph& editable_;
  const std::vector<int64_t>& readers_;
  const Node* node_ = nullptr;
};

// Whether a product is as the importer makes it. A graph with bound weights is optimised twice.
template <class Product>
bool is_bare(const Product* op) {
  return op != nullptr && op->encoding == decltype(op->encoding)::Plain &&
         op->epilogue.code.empty();
}

// None for no change. The driver drops a replacement whose type is not known to be the same.
using Replacement = std::optional<ValueId>;
using Rule = std::function<Replacement(Site&)>;

// Offers each node with one result to the rules in turn, new nodes too, and merges equal nodes.
// Returns whether anything changed. Subgraphs are left alone.
bool rewrite(Graph& graph, std::span<const Rule> rules);

}  // namespace ingot
