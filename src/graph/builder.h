#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/program.h"

namespace ingot {

// Runs one primitive on known inputs.
using Evaluator = std::function<std::vector<Tensor>(const Op&, std::span<const Tensor>)>;

// A result larger than this, and than its inputs, is computed in each run instead of being stored.
inline constexpr int64_t kMaxFoldedBytes = int64_t{16} << 20;

// A tensor with more elements is never treated as a list of sizes.
inline constexpr int64_t kMaxSizeElements = 1024;

// Adds nodes to a graph, checking their types. With an evaluator it also folds constants, and
// arithmetic on sizes.
class Builder {
 public:
  explicit Builder(Graph& graph, Evaluator evaluator = {});

  const Graph& graph() const { return *graph_; }
  const TensorType& type(ValueId value) const { return graph_->type(value); }
  const Shape& shape(ValueId value) const { return type(value).shape; }
  DType dtype(ValueId value) const { return type(value).dtype; }
  int64_t rank(ValueId value) const { return type(value).rank(); }

  // Labels the nodes added from now on.
  void set_source(std::string source) { source_ = std::move(source); }

  ValueId input(TensorType type);
  void output(ValueId value) { graph_->outputs.push_back(value); }

  Values add_node(const Op& op, Values inputs);
  // For a primitive with one output.
  ValueId add(const Op& op, Values inputs) { return add_node(op, std::move(inputs)).at(0); }

  ValueId constant(Tensor value);
  // Rank 0, of any dtype.
  ValueId scalar(DType dtype, double value);
  // An I64 tensor of these sizes.
  ValueId dims(Shape elements, Ints extents);

  // The elements of a small integer or Bool tensor, if they are known as expressions.
  std::optional<Shape> known_elements(ValueId value) const;
  // The elements of an integer tensor of constant shape. If they are not known, they become new
  // symbols that the run sets and holds to `range`.
  Shape elements(ValueId value, SymbolTable& symbols, Interval range);

  // Broadcasts as numpy does.
  ValueId map(Fn fn, Values args);
  ValueId cast(ValueId x, DType to, Fn fn = Fn::Cast);

  // Views. Each returns `x` itself where it would change nothing.
  ValueId reshape(ValueId x, Shape shape);
  ValueId transpose(ValueId x, Ints permutation);
  ValueId move_axis(ValueId x, int64_t from, int64_t to);
  ValueId slice(ValueId x, int64_t axis, const Dim& start, const Dim& size, const Dim& step = 1);
  // Puts axes of size 1 in front.
  ValueId with_rank(ValueId x, int64_t rank);
  // `shape` is the result's: it may have more axes than x, and has no 1 where x is larger.
  ValueId expand(ValueId x, Shape shape);

 private:
  Values append(const Op& op, Values inputs, Types types, std::vector<Condition> conditions);
  std::optional<Values> fold_constants(const Op& op, const Values& inputs, const Types& types);
  std::optional<ValueId> fold_sizes(const Op& op, const Values& inputs, const TensorType& type);

  Graph* graph_;
  Evaluator evaluator_;
  std::string source_;
};

}  // namespace ingot
