// Attention: fused in cuDNN where the precision is fast, and otherwise two products and a softmax.
#include <algorithm>

#include "cuda/products.h"

namespace ingot::cuda {
namespace {

using Kind = OpGraph::Kind;
using Place = OpGraph::Tensor::Place;

constexpr int kWarp = 32;
constexpr int64_t kMostHeadSize = 128;

// Hides a key as well as any lower number, and stays finite in float16 with a score added.
constexpr float kLeastMask = -30000;

bool suits_cudnn(const Lowering& l) {
  const auto is_head_size = [](const Dim& dim) {
    const int64_t size = dim.known().value_or(0);
    return size > 0 && size <= kMostHeadSize && size % 8 == 0;
  };
  return is_head_size(l.input(0).dim(3)) && is_head_size(l.input(2).dim(3));
}

// None if it is empty, repeats itself or runs backwards.
std::optional<OpGraph::Tensor> heads_of(const TensorRef& x) {
  OpGraph::Tensor tensor{Place::Memory, x.dtype, {x.dims.begin(), x.dims.end()}};
  int64_t span = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1 && (x.dim(axis) == 0 || x.stride(axis) <= 0)) return std::nullopt;
    span = std::max(span, x.dim(axis) * x.stride(axis));
  }
  for (const int64_t stride : x.strides) tensor.strides.push_back(stride == 0 ? span : stride);
  tensor.strides.back() = 1;
  return tensor;
}

OpGraph::Tensor between(Ints dims, DType dtype = DType::F32) {
  Ints strides = to_ints(dense_strides(to_shape(dims)));
  return {Place::Virtual, dtype, std::move(dims), std::move(strides)};
}

// cuDNN knows its fused attention by just this spelling.
std::optional<LibraryCall> describe_attention(const Call& call, float scale, bool has_mask) {
  GraphCall fused;
  fused.graph.scale = scale;
  enum : uint8_t { kQueries, kKeys, kValues, kMask };
  for (int i = kQueries; i <= (has_mask ? kMask : kValues); ++i) {
    std::optional<OpGraph::Tensor> tensor = heads_of(call.in[i]);
    if (!tensor) return std::nullopt;
    if (i == kKeys) {
      std::swap(tensor->dims[2], tensor->dims[3]);
      std::swap(tensor->strides[2], tensor->strides[3]);
    }
    fused.add(*tensor, call.in[i].data);
  }
  const TensorRef& y = call.out[0];
  const Ints dims{y.dim(0), y.dim(1), y.dim(2), call.in[kKeys].dim(2)};
  const OpGraph::Tensor all = between(dims);
  const OpGraph::Tensor rows = between({dims[0], dims[1], dims[2], 1});

  int64_t x = fused.apply(Kind::MatMul, {kQueries, kKeys}, all);
  x = fused.apply(Kind::Mul, {x, fused.add({Place::Scale, DType::F32, Ints(4, 1), Ints(4, 1)})},
                  all);
  if (has_mask) x = fused.apply(Kind::Add, {x, kMask}, all);
  x = fused.apply(Kind::Sub, {x, fused.apply(Kind::Max, {x}, rows)}, all);
  x = fused.apply(Kind::Exp, {x}, all);
  x = fused.apply(Kind::Div, {x, fused.apply(Kind::Sum, {x}, rows)}, between(dims, y.dtype));
  fused.apply(Kind::MatMul, {x, kValues}, {});
  return std::move(fused).finish(*heads_of(y), y.data);
}

// [batch or 1, heads or 1, queries, keys], dense.
Operand finite_mask(const Shape& scores, Lowering& l) {
  Shape shape = scores;
  std::copy_n(l.input(3).shape.begin(), 2, shape.begin());
  Writer w("Attention mask");
  const Pointer x = w.input(l.input(3).expanded(shape));
  const Pointer y = w.output(l.temporary({DType::F32, shape}));
  const Index index = w.for_each(shape);
  w.line("{} = {};", w.at(y, index),
         combined(Fn::Max, DType::F32, w.load(x, index).text, literal(kLeastMask)));
  w.emit(l);
  return y.operand;
}

// For what cuDNN refuses. A warp takes one query through the keys, with a running softmax.
Generated write_running(Writer& w, float scale, const std::vector<Pointer>& in, const Pointer& y) {
  const Operand& q = in[0].operand;
  const Dim& value_size = y.operand.dim(3);
  const Index query = w.for_each_in_block(part(q.shape, 0, 3), kWarp);
  const std::string head =
      w.let("const I", "{} / {}", query[1], w.size(floor_div(q.dim(1), in[1].operand.dim(1))));
  w.line("float most = lowest<float>(), total = 0, sums[{}] = {{}};", kMostHeadSize / kWarp);
  const std::string key = w.loop({in[1].operand.dim(2)})[0];
  w.line("float score = 0;");
  std::string i = w.loop_in_block({q.dim(3)})[0];
  w.line("score = fmaf({}, {}, score);", w.load(in[0], joined(query, {i})).text,
         w.load(in[1], {query[0], head, key, i}).text);
  w.close();
  w.line("score = {} * {};", w.across_block(Fn::Add, {"score"}), literal(scale));
  if (in.size() == 4) w.line("score += {};", w.load(in[3], joined(query, {key})).text);
  w.line("const float next = maximum(most, score);");
  w.line("const float shrink = exp(most - next), weight = exp(score - next);");
  w.line("most = next;");
  w.line("total = total * shrink + weight;");
  i = w.loop_in_block({value_size})[0];
  w.line("sums[{0} / {1}] = sums[{0} / {1}] * shrink + weight * {2};", i, kWarp,
         w.load(in[2], {query[0], head, key, i}).text);
  w.close();
  w.close();
  i = w.loop_in_block({value_size})[0];
  w.line("{} = total == 0 ? 0.0F : sums[{} / {}] / total;", w.at(y, joined(query, {i})), i, kWarp);
  return w.finish();
}

// Zeros the rows whose mask is -infinity throughout. For most rows the first key settles that.
void zero_hidden_rows(const Shape& scores, const Operand& result, Lowering& l) {
  Writer w("Attention hidden rows");
  const Pointer mask = w.input(l.input(3).expanded(scores));
  const Pointer y = w.output(result);
  const Index query = w.for_each(part(scores, 0, 3));
  const std::string key = w.let("I", "0");
  const std::string keys = w.size(scores[3]);
  w.line("while ({0} < {1} && {2} == lowest<float>()) ++{0};", key, keys,
         w.load(mask, joined(query, {key})).text);
  w.line("if ({} < {}) continue;", key, keys);
  w.line("{} = 0.0F;", w.at(y, joined(query, w.loop({result.dim(3)}))));
  w.emit(l);
}

void lower_fused(const Attention& op, const Shape& scores, const Operand& result, Lowering& l) {
  Writer w("Attention");
  std::vector<Pointer> in(3);
  for (int64_t i = 0; i < 3; ++i) in[i] = w.input(l.dense_rows(l.input(i)));
  const bool has_mask = l.input_count() == 4;
  if (has_mask) {
    const Operand mask = finite_mask(scores, l);
    in.push_back({w.input(mask).name, mask.expanded(scores)});
  }
  add_workspace(w, kCudnnWorkspace, l);
  const Pointer y = w.output(result);
  w.launch().flops = 2 * element_count(scores) * (in[0].operand.dim(3) + result.dim(3));
  const auto describe = [scale = op.scale, has_mask](const Call& call) {
    return describe_attention(call, scale, has_mask);
  };
  w.emit(l, Command::Kind::Product, {{describe}, {.kernel = write_running(w, op.scale, in, y)}});
  if (op.zero_nan_rows && has_mask) zero_hidden_rows(scores, result, l);
}

void lower_in_steps(const Attention& op, const Shape& shape, const Operand& result, Lowering& l) {
  // The heads that share their keys are one matrix.
  const Dim shared = l.input(1).dim(1);
  const Dim batch = shape[0] * shared;
  const Dim rows = floor_div(shape[1], shared) * shape[2];
  const auto stacked = [&](const Operand& x, const Dim& height) {
    return l.reshaped(x, {batch, height, x.dim(3)});
  };
  const Operand q = stacked(l.input(0), rows);
  const Operand k = stacked(l.input(1), shape[3]).transposed({0, 2, 1});
  const Operand v = stacked(l.input(2), shape[3]);

  const Operand scores = l.temporary({DType::F32, shape});
  lower_bare(matrix_product(q, k, op.scale, l), stacked(scores, rows), l);
  const Operand weights = l.temporary({DType::F32, shape});
  SoftmaxOptions options{.zero_nan_rows = op.zero_nan_rows};
  if (l.input_count() == 4) options.mask = l.input(3);
  lower_softmax(scores, weights, options, l);

  const Product product = matrix_product(stacked(weights, rows), v, 1, l);
  const Operand mixed =
      result.reshaped(product.shape) ? result : l.temporary({DType::F32, result.shape});
  lower_bare(product, stacked(mixed, rows), l);
  l.copy(mixed, result);
}

}  // namespace

bool lower(const Attention& op, Lowering& l, Precision precision) {
  const Operand result = l.output(0).transposed({0, 2, 1, 3});
  const Shape scores = joined(part(result.shape, 0, 3), {l.input(1).dim(2)});
  const bool is_fused = precision == Precision::Fast && suits_cudnn(l);
  (is_fused ? lower_fused : lower_in_steps)(op, scores, result, l);
  return true;
}

}  // namespace ingot::cuda
