// Type rules of the sources, views, moves and control flow.
#include <algorithm>

#include "core/checked.h"
#include "graph/graph.h"
#include "graph/ops/control.h"
#include "graph/ops/movement.h"
#include "graph/ops/sources.h"
#include "graph/ops/views.h"

namespace ingot {

Types Constant::infer(Inference& in) const {
  in.require_count(0);
  return {value.type()};
}

Types Dims::infer(Inference& in) const {
  in.require_count(0);
  if (dtype != DType::I64 && dtype != DType::I32 && dtype != DType::Bool) {
    throw InvalidModel("sizes cannot be {}", dtype);
  }
  in.require_equal(checked_product(extents), elements.size(), "the numbers of sizes");
  return {{dtype, to_shape(extents)}};
}

Types Iota::infer(Inference& in) const {
  in.require_count(0);
  return {{DType::I64, {length}}};
}

Types ReadDims::infer(Inference& in) const {
  in.require_count(1);
  in.require_dtype(0, DType::I64);
  in.require_equal(element_count(in[0].shape), defines.size(), "the numbers of sizes");
  return {};
}

Types Reshape::infer(Inference& in) const {
  in.require_count(1);
  const Dim before = element_count(in[0].shape);
  const Dim after = element_count(shape);
  if (before != after) {
    in.require_equal(
        before, after,
        fmt::format("the element counts of {} and {}", to_string(in[0].shape), to_string(shape)));
  }
  return {{in[0].dtype, shape}};
}

Types Transpose::infer(Inference& in) const {
  in.require_count(1);
  if (!std::ranges::is_permutation(permutation, identity_permutation(in[0].rank()))) {
    throw InvalidModel("{} does not permute the axes of {}", to_string(permutation), in[0]);
  }
  return {{in[0].dtype, permuted(in[0].shape, permutation)}};
}

Types Slice::infer(Inference& in) const {
  constexpr std::string_view kWhat = "a slice leaves its axis";
  in.require_count(1);
  for (const Shape* field : {&starts, &sizes, &steps}) {
    in.require_rank(0, std::ssize(*field), std::ssize(*field));
  }
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Dim& extent = in[0].shape[axis];
    const Dim& size = sizes[axis];
    const Dim end = starts[axis] + size;
    if (steps[axis] == 1 && always_at_most(0, starts[axis]) && always_at_most(end, extent)) {
      continue;
    }
    // An empty slice may start anywhere.
    const Dim any = min(size, 1);
    for (const Dim& index : {starts[axis], starts[axis] + ((size - 1) * steps[axis])}) {
      in.require_at_most(0, any * index, kWhat);
      in.require_at_most(any * (index + 1), extent, kWhat);
    }
  }
  return {{in[0].dtype, sizes}};
}

Types Expand::infer(Inference& in) const {
  in.require_count(1);
  in.require_broadcasts_to(in[0].shape, shape);
  return {{in[0].dtype, shape}};
}

Types Require::infer(Inference& in) const {
  in.require_count(1);
  if (!condition.always_holds()) in.defer(condition);
  return {in[0]};
}

Types Concat::infer(Inference& in) const {
  in.require_axis(0, axis);
  TensorType result = in[0];
  for (int64_t i = 1; i < in.size(); ++i) {
    in.require_dtype(i, result.dtype);
    in.require_rank(i, result.rank(), result.rank());
    for (int64_t a = 0; a < result.rank(); ++a) {
      Dim& dim = result.shape[a];
      dim = a == axis ? dim + in[i].dim(a)
                      : in.require_equal(dim, in[i].dim(a), "the sizes of joined tensors");
    }
  }
  return {result};
}

Types Gather::infer(Inference& in) const {
  in.require_count(2);
  in.require_axis(0, axis);
  if (in[1].dtype != DType::I32) in.require_dtype(1, DType::I64);
  Shape shape = in[0].shape;
  shape.insert(shape.erase(shape.begin() + axis), in[1].shape.begin(), in[1].shape.end());
  return {{in[0].dtype, shape}};
}

namespace {

// Sizes that cross the edge of a subgraph are compared by the run.
void require_alike(const TensorType& outer, const TensorType& inner) {
  if (outer.dtype != inner.dtype || outer.rank() != inner.rank()) {
    throw InvalidModel("{} does not match the subgraph's {}", outer, inner);
  }
}

const Graph& require_subgraph(const GraphPtr& graph, const Inference& in, int64_t first_input,
                              size_t outputs) {
  if (!graph) throw InvalidModel("a subgraph is missing");
  in.require_count(first_input + std::ssize(graph->inputs));
  for (int64_t i = first_input; i < in.size(); ++i) {
    require_alike(in[i], graph->type(graph->inputs[i - first_input]));
  }
  if (graph->outputs.size() != outputs) {
    throw InvalidModel("a subgraph has {} outputs instead of {}", graph->outputs.size(), outputs);
  }
  return *graph;
}

}  // namespace

Types If::infer(Inference& in) const {
  in.require_dtype(0, DType::Bool);
  in.require_equal(element_count(in[0].shape), 1, "the condition's size and one");
  for (const GraphPtr& pointer : {then_branch, else_branch}) {
    const Graph& branch = require_subgraph(pointer, in, 1, results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      require_alike(results[i], branch.type(branch.outputs[i]));
    }
  }
  return results;
}

Types Loop::infer(Inference& in) const {
  require_alike(in[0], {DType::I64, {}});
  require_alike(in[1], {DType::Bool, {}});
  const Graph& graph = require_subgraph(body, in, 0, results.size() + 1);
  if (carried < 0 || carried > std::ssize(results)) {
    throw InvalidModel("a loop with {} results cannot carry {}", results.size(), carried);
  }
  if (graph.type(graph.outputs[0]).dtype != DType::Bool) {
    throw InvalidModel("a loop's condition must be bool, not {}", graph.type(graph.outputs[0]));
  }
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    require_alike(results[i], graph.type(graph.outputs[i + 1]));
    if (i < carried) {
      require_alike(results[i], in[i + 2]);
    } else if (results[i].rank() == 0) {
      throw InvalidModel("a loop cannot join scalars");
    }
  }
  return results;
}

}  // namespace ingot
