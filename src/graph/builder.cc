#include "graph/builder.h"

#include <algorithm>

#include "core/checked.h"
#include "graph/ops/map.h"
#include "graph/ops/sources.h"
#include "graph/ops/views.h"

namespace ingot {
namespace {

void require_valid(const TensorType& type, Inference& in) {
  if (type.rank() > kMaxRank) {
    throw Unsupported("rank {} is past the limit of {}", type.rank(), kMaxRank);
  }
  for (const Dim& dim : type.shape) in.require_at_most(0, dim, "a size is negative");
}

bool has_only_plain_fields(const Op& op) {
  bool plain = true;
  for_each_leaf(op.attributes(), [&](const Attribute& leaf) {
    const auto* dim = std::get_if<Dim>(&leaf.value);
    plain = plain &&
            (dim != nullptr ? dim->is_constant() : !std::holds_alternative<GraphPtr>(leaf.value));
  });
  return plain;
}

}  // namespace

Builder::Builder(Graph& graph, Evaluator evaluator)
    : graph_(&graph), evaluator_(std::move(evaluator)) {}

ValueId Builder::input(TensorType type) {
  Inference in({});
  require_valid(type, in);
  graph_->values.push_back({std::move(type), std::nullopt});
  return graph_->inputs.emplace_back(static_cast<ValueId>(graph_->values.size() - 1));
}

Values Builder::add_node(const Op& op, Values inputs) {
  std::vector<const TensorType*> input_types;
  for (const ValueId input : inputs) {
    if (index_of(input) >= graph_->values.size()) throw InvalidModel("an input is not defined");
    input_types.push_back(&type(input));
  }
  for (const Dim& dim : op.defines()) {
    if (dim.as_symbol() == nullptr) throw InvalidModel("{} is not a symbol", dim);
  }
  Inference in(std::move(input_types));
  Types types = op.infer(in);
  for (const TensorType& result : types) require_valid(result, in);

  const auto is_fixed = [](const TensorType& result) { return is_constant(result.shape); };
  if (evaluator_ && !types.empty() && op.as<Constant>() == nullptr && !op.varies() &&
      std::ranges::all_of(types, is_fixed) && has_only_plain_fields(op)) {
    if (std::optional<Values> folded = fold_constants(op, inputs, types)) return *folded;
    if (std::optional<ValueId> folded = fold_sizes(op, inputs, types[0])) return {*folded};
  }
  return append(op, std::move(inputs), std::move(types), in.take_conditions());
}

Values Builder::append(const Op& op, Values inputs, Types types,
                       std::vector<Condition> conditions) {
  Values outputs;
  for (TensorType& result : types) {
    outputs.push_back(static_cast<ValueId>(graph_->values.size()));
    graph_->values.push_back({std::move(result), graph_->nodes.size()});
  }
  graph_->nodes.push_back({op, std::move(inputs), outputs, std::move(conditions), source_});
  return outputs;
}

std::optional<Values> Builder::fold_constants(const Op& op, const Values& inputs,
                                              const Types& types) {
  std::vector<Tensor> tensors;
  int64_t input_elements = 0;
  for (const ValueId input : inputs) {
    const Tensor* tensor = graph_->constant(input);
    if (tensor == nullptr) return std::nullopt;
    tensors.push_back(*tensor);
    input_elements += tensor->size();
  }
  if (op.as<Reshape>() != nullptr) {
    return Values{constant(tensors[0].reshaped(to_ints(types[0].shape)))};
  }
  for (const TensorType& result : types) {
    const int64_t elements = element_count(result.shape).value();
    if (elements > std::max(input_elements, kMaxFoldedBytes / size_of(result.dtype))) {
      return std::nullopt;
    }
  }
  try {
    tensors = evaluator_(op, tensors);
  } catch (const Error&) {
    return std::nullopt;  // the node may lie in a branch that never runs
  }
  Values results;
  for (Tensor& tensor : tensors) results.push_back(constant(std::move(tensor)));
  return results;
}

ValueId Builder::constant(Tensor value) { return add(Constant{std::move(value)}, {}); }

ValueId Builder::scalar(DType dtype, double value) {
  if (!is_storage_only(dtype)) return constant(Tensor::scalar(dtype, value));
  return cast(scalar(DType::F32, value), dtype);
}

ValueId Builder::dims(Shape elements, Ints extents) {
  if (is_constant(elements)) return constant(Tensor::of(to_ints(elements), std::move(extents)));
  return add(Dims{DType::I64, std::move(extents), std::move(elements)}, {});
}

Shape Builder::elements(ValueId value, SymbolTable& symbols, Interval range) {
  if (std::optional<Shape> known = known_elements(value)) return *known;
  constexpr int64_t kTypicalSize = 64;
  const int64_t count = element_count(shape(value)).value();
  if (count > kMaxSizeElements) {
    throw Unsupported("{} sizes in one tensor are past the limit of {}", count, kMaxSizeElements);
  }
  Shape defines;
  for (int64_t i = 0; i < count; ++i) {
    defines.push_back(symbols.add(fmt::format("size{}", symbols.size()), range, kTypicalSize));
  }
  if (count != 0) add_node(ReadDims{defines}, {cast(value, DType::I64)});
  return defines;
}

ValueId Builder::map(Fn fn, Values args) {
  int64_t most = 0;
  for (const ValueId arg : args) most = std::max(most, rank(arg));
  std::vector<DType> dtypes;
  for (ValueId& arg : args) {
    if (rank(arg) != 0) arg = with_rank(arg, most);
    dtypes.push_back(dtype(arg));
  }
  const int64_t count = std::ssize(args);
  const Instruction instruction{fn, result_dtype(fn, dtypes), identity_permutation(count)};
  return add(Map{{count, {instruction}}}, std::move(args));
}

ValueId Builder::cast(ValueId x, DType to, Fn fn) {
  if (dtype(x) == to) return x;
  return add(Map{{1, {{fn, to, {0}}}}}, {x});
}

ValueId Builder::reshape(ValueId x, Shape shape) {
  return shape == type(x).shape ? x : add(Reshape{std::move(shape)}, {x});
}

ValueId Builder::transpose(ValueId x, Ints permutation) {
  if (permutation == identity_permutation(rank(x))) return x;
  return add(Transpose{std::move(permutation)}, {x});
}

ValueId Builder::move_axis(ValueId x, int64_t from, int64_t to) {
  const Inference in({&type(x)});
  in.require_axis(0, from);
  in.require_axis(0, to);
  Ints permutation = identity_permutation(rank(x));
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, std::move(permutation));
}

ValueId Builder::slice(ValueId x, int64_t axis, const Dim& start, const Dim& size,
                       const Dim& step) {
  Inference({&type(x)}).require_axis(0, axis);
  if (start == 0 && size == shape(x)[axis] && step == 1) return x;
  Slice op{Shape(rank(x), 0), shape(x), Shape(rank(x), 1)};
  op.starts[axis] = start;
  op.sizes[axis] = size;
  op.steps[axis] = step;
  return add(op, {x});
}

ValueId Builder::with_rank(ValueId x, int64_t rank) {
  Inference({&type(x)}).require_rank(0, 0, rank);
  Shape padded = shape(x);
  padded.insert(padded.begin(), rank - std::ssize(padded), 1);
  return reshape(x, std::move(padded));
}

ValueId Builder::expand(ValueId x, Shape shape) {
  x = with_rank(x, std::ssize(shape));
  return shape == type(x).shape ? x : add(Expand{std::move(shape)}, {x});
}

}  // namespace ingot
