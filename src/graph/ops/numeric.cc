// Type rules of the primitives in numeric.h, and of Recurrent.
#include "graph/ops/numeric.h"

#include "graph/ops/products.h"
#include "graph/ops/recurrent.h"

namespace ingot {
namespace {

void require_real(const TensorType& type) {
  if (type.dtype != DType::F32 && type.dtype != DType::F64) {
    throw InvalidModel("needs float32 or float64, not {}", type);
  }
}

void require_type(Inference& in, int64_t index, const TensorType& type, std::string_view what) {
  in.require_dtype(index, type.dtype);
  in.require_rank(index, type.rank(), type.rank());
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (in[index].dim(axis) == type.dim(axis)) continue;
    in.require_equal(in[index].dim(axis), type.dim(axis),
                     fmt::format("the given and the needed size of {}", what));
  }
}

}  // namespace

Types Cumulate::infer(Inference& in) const {
  in.require_count(1);
  in.require_axis(0, axis);
  if (is_storage_only(in[0].dtype)) throw Unsupported("cannot compute in {}", in[0].dtype);
  return {in[0]};
}

Types Fourier::infer(Inference& in) const {
  constexpr int64_t kLongest = int64_t{1} << 30;
  in.require_count(1);
  in.require_rank(0, 2);
  require_real(in[0]);
  in.require_equal(floor_div(in[0].dim(-1) + 1, 2), 1, "a signal's last axis must be 1 or 2");
  in.require_at_most(1, length, "a transform cannot be empty");
  in.require_at_most(length, kLongest, "the transform is too long");
  TensorType result = in[0];
  result.shape.end()[-2] = one_sided && !inverse ? floor_div(length, 2) + 1 : length;
  result.shape.back() = one_sided && inverse ? 1 : 2;
  return {result};
}

Types Determinant::infer(Inference& in) {
  in.require_count(1);
  in.require_rank(0, 2);
  require_real(in[0]);
  in.require_equal(in[0].dim(-2), in[0].dim(-1), "the sides of a square matrix");
  return {{in[0].dtype, {in[0].shape.begin(), in[0].shape.end() - 2}}};
}

Types Random::infer(Inference& in) const {
  in.require_count(0);
  require_real(type);
  return {type};
}

Types Recurrent::infer(Inference& in) const {
  const int64_t inputs = is_lstm() || cell == Cell::GruResetAfter ? 5 : 4;
  in.require_count(inputs, is_lstm() ? 6 : inputs);
  if (std::ssize(activations) != directions() * std::max<int64_t>(gates() - 1, 1)) {
    throw InvalidModel("a cell with {} gates cannot take {} activations", gates(),
                       activations.size());
  }
  in.require_rank(0, 3, 3);
  has_blocks() ? blocks.require_weights(in) : in.require_rank(1, 4, 4);
  const Dim& steps = in[0].dim(0);
  const Dim& batch = in[0].dim(1);
  const Dim hidden = has_blocks() ? blocks.depth : in[1].dim(2);
  const Dim panels = ceil_div(hidden, kPanelWidth);
  const TensorType state{DType::F32, {directions(), batch, hidden}};
  const int64_t all_gates = directions() * gates();
  require_type(in, 0, {DType::F32, {steps, batch, all_gates * hidden}}, "the gates");
  if (has_blocks()) {
    in.require_equal(blocks.columns, all_gates * panels * kPanelWidth,
                     "the columns of weights and gates");
  } else {
    require_type(in, 1, {DType::F32, {all_gates, panels, hidden, kPanelWidth}},
                 "the recurrent weights");
  }
  require_type(in, 2, {DType::I32, {batch}}, "the lengths");
  require_type(in, 3, state, "the first state");
  Types results{{DType::F32, {steps, batch, directions(), hidden}}, state};
  if (cell == Cell::GruResetAfter)
    require_type(in, 4, {DType::F32, {directions(), hidden}}, "the bias");
  if (is_lstm()) {
    require_type(in, 4, state, "the first cell");
    if (in.size() == 6)
      require_type(in, 5, {DType::F32, {directions(), 3 * hidden}}, "the peepholes");
    results.push_back(state);
  }
  return results;
}

}  // namespace ingot
