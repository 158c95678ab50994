// Carries out operators on tensors of sizes, so that their results stay expressions.
#include <algorithm>

#include "graph/builder.h"
#include "graph/ops/map.h"
#include "graph/ops/movement.h"
#include "graph/ops/reduce.h"
#include "graph/ops/sources.h"
#include "graph/ops/views.h"

namespace ingot {
namespace {

bool holds_sizes(DType dtype) {
  return dtype == DType::I64 || dtype == DType::I32 || dtype == DType::Bool;
}

std::optional<Dim> apply_to_sizes(Fn fn, DType dtype, const Shape& x) {
  const bool is_logic = dtype == DType::Bool;
  const bool is_natural = std::ranges::all_of(x, [](const Dim& d) { return d.bounds().lo >= 0; });
  const auto only_if = [](bool valid, const Dim& result) {
    return valid ? std::optional(result) : std::nullopt;
  };
  switch (fn) {
    case Fn::Cast:
    case Fn::CastSaturating: return is_logic ? 1 - is_equal(x[0], 0) : x[0];
    case Fn::Neg: return -x[0];
    case Fn::Abs: return max(x[0], -x[0]);
    case Fn::Add: return x[0] + x[1];
    case Fn::Sub: return x[0] - x[1];
    case Fn::Mul: return x[0] * x[1];
    case Fn::Div:
      if (is_natural) return floor_div(x[0], x[1]);
      return only_if(x[1].bounds().lo >= 0,
                     floor_div(max(x[0], 0), x[1]) - floor_div(max(-x[0], 0), x[1]));
    case Fn::Mod:
    case Fn::Rem:
      return only_if(x[1].bounds().lo > 0 && (fn == Fn::Mod || is_natural),
                     x[0] - (floor_div(x[0], x[1]) * x[1]));
    case Fn::Min: return min(x[0], x[1]);
    case Fn::Max: return max(x[0], x[1]);
    case Fn::Clip: return min(max(x[0], x[1]), x[2]);
    case Fn::Equal: return is_equal(x[0], x[1]);
    case Fn::Less: return is_less(x[0], x[1]);
    case Fn::LessEqual: return 1 - is_less(x[1], x[0]);
    case Fn::Not: return only_if(is_logic, 1 - x[0]);
    case Fn::And: return only_if(is_logic, min(x[0], x[1]));
    case Fn::Or: return only_if(is_logic, max(x[0], x[1]));
    case Fn::Select: return select(x[0], x[1], x[2]);
    default: return std::nullopt;
  }
}

// Moves sizes by moving their positions in one list through the operator's own kernel.
class SizeMover {
 public:
  SizeMover(const Builder& builder, const Evaluator& evaluator)
      : builder_(&builder), evaluator_(&evaluator) {}

  Tensor positions(ValueId value) {
    Ints numbers;
    const Shape sizes = builder_->known_elements(value).value();
    for (const Dim& size : sizes) {
      numbers.push_back(std::ssize(sizes_));
      sizes_.push_back(size);
    }
    return Tensor::of(numbers, to_ints(builder_->shape(value)));
  }

  Shape move(const Op& op, const std::vector<Tensor>& inputs) const {
    return permuted(sizes_, (*evaluator_)(op, inputs)[0].values<int64_t>());
  }

 private:
  const Builder* builder_;
  const Evaluator* evaluator_;
  Shape sizes_;
};

std::optional<Shape> map_sizes(const Instruction& instruction, const std::vector<Shape>& inputs) {
  Shape results;
  for (size_t i = 0; i < inputs[0].size(); ++i) {
    Shape args;
    for (const int64_t arg : instruction.args) args.push_back(inputs[arg][i]);
    const std::optional<Dim> result = apply_to_sizes(instruction.fn, instruction.dtype, args);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

std::optional<Shape> reduce_sizes(Reduce::Kind kind, const Shape& sizes) {
  if (sizes.empty() || kind == Reduce::Kind::Mean) return std::nullopt;
  Fn fn = kind == Reduce::Kind::Sum ? Fn::Add : Fn::Mul;
  if (kind >= Reduce::Kind::Min) fn = kind == Reduce::Kind::Min ? Fn::Min : Fn::Max;
  Dim total = sizes[0];
  for (size_t i = 1; i < sizes.size(); ++i) {
    total = *apply_to_sizes(fn, DType::I64, {total, sizes[i]});
  }
  return Shape{total};
}

std::optional<Shape> sizes_after(const Op& op, const Values& inputs, const Shape& shape,
                                 const Builder& b, const Evaluator& evaluator) {
  SizeMover mover(b, evaluator);
  if (op.as<Reshape>() != nullptr) return b.known_elements(inputs[0]);
  if (const auto* reduce = op.as<Reduce>(); reduce != nullptr && element_count(shape) == 1) {
    return reduce_sizes(reduce->kind, *b.known_elements(inputs[0]));
  }
  if (const auto* map = op.as<Map>(); map != nullptr && map->program.code.size() == 1) {
    std::vector<Shape> operands;
    for (const ValueId input : inputs) {
      Tensor positions = mover.positions(input);
      if (b.rank(input) == 0) positions = positions.reshaped(Ints(shape.size(), 1));
      operands.push_back(b.shape(input) == shape ? *b.known_elements(input)
                                                 : mover.move(Expand{shape}, {positions}));
    }
    return map_sizes(map->program.code[0], operands);
  }
  if (op.as<Gather>() != nullptr) {
    const Tensor* indices = b.graph().constant(inputs[1]);
    if (indices == nullptr) return std::nullopt;
    return mover.move(op, {mover.positions(inputs[0]), *indices});
  }
  if (op.as<Transpose>() != nullptr || op.as<Slice>() != nullptr || op.as<Expand>() != nullptr ||
      op.as<Concat>() != nullptr) {
    std::vector<Tensor> positions;
    for (const ValueId input : inputs) positions.push_back(mover.positions(input));
    return mover.move(op, positions);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Shape> Builder::known_elements(ValueId value) const {
  if (const auto* sizes = graph_->made_by<Dims>(value)) return sizes->elements;
  const Tensor* tensor = graph_->constant(value);
  if (tensor == nullptr || is_float(tensor->dtype()) || is_storage_only(tensor->dtype()) ||
      tensor->size() > kMaxSizeElements) {
    return std::nullopt;
  }
  Shape elements;
  for (int64_t i = 0; i < tensor->size(); ++i) elements.emplace_back(tensor->as_int(i));
  return elements;
}

std::optional<ValueId> Builder::fold_sizes(const Op& op, const Values& inputs,
                                           const TensorType& type) {
  const auto is_sizes = [&](ValueId input) {
    return holds_sizes(dtype(input)) && known_elements(input).has_value();
  };
  if (!holds_sizes(type.dtype) || inputs.empty() || !std::ranges::all_of(inputs, is_sizes) ||
      element_count(type.shape).value() > kMaxSizeElements) {
    return std::nullopt;
  }
  std::optional<Shape> sizes;
  try {
    sizes = sizes_after(op, inputs, type.shape, *this, evaluator_);
  } catch (const Error&) {
    return std::nullopt;  // an overflow or a bad index is the run's to handle
  }
  // An expression does not wrap as 32 bits would.
  const auto overflows = [&](const Dim& size) {
    return type.dtype == DType::I32 && size.typical() != static_cast<int32_t>(size.typical());
  };
  if (!sizes || std::ranges::any_of(*sizes, overflows)) return std::nullopt;
  return add(Dims{type.dtype, to_ints(type.shape), std::move(*sizes)}, {});
}

}  // namespace ingot
