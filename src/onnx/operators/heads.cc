#include "onnx/operators/heads.h"

#include <cmath>
#include <limits>

#include "graph/ops/products.h"
#include "graph/ops/views.h"

namespace ingot::importer {
namespace {

ValueId swap_heads_and_positions(Builder& b, ValueId x) { return b.transpose(x, {0, 2, 1, 3}); }

void require_heads(const Builder& b, const Attending& a) {
  const Inference in({&b.type(a.queries), &b.type(a.keys), &b.type(a.values)});
  for (int64_t i = 0; i < in.size(); ++i) in.require_rank(i, 4, 4);
}

// Gives each query head its own copy of the keys or values of its group.
ValueId for_each_head(Builder& b, ValueId x, const Dim& heads) {
  Shape shape = b.shape(x);
  shape.insert(shape.begin() + 2, floor_div(heads, shape[1]));
  return merge_axes(b, b.expand(unsqueeze(b, x, 2), shape), 1, 3);
}

}  // namespace

ValueId split_heads(Builder& b, ValueId x, const Dim& heads) {
  Inference({&b.type(x)}).require_rank(0, 3, 3);
  return swap_heads_and_positions(b, split_axis(b, x, 2, {heads, floor_div(b.shape(x)[2], heads)}));
}

ValueId join_heads(Builder& b, ValueId x) {
  // Undoing a transpose here keeps the result of `attend` free of views.
  const auto* swap = b.graph().made_by<Transpose>(x);
  const bool is_swapped = swap != nullptr && swap->permutation == Ints{0, 2, 1, 3};
  return merge_axes(
      b, is_swapped ? b.graph().producer(x)->inputs[0] : swap_heads_and_positions(b, x), 2, 4);
}

void Attending::add_bias(Builder& b, ValueId more) {
  more = b.with_rank(b.cast(more, b.dtype(queries)), 4);
  bias = bias ? b.map(Fn::Add, {*bias, more}) : more;
}

void Attending::mask(Builder& b, ValueId allowed, double penalty) {
  const Term like(b, queries);
  add_bias(b, Term(b, allowed).select(like.number(0), like.number(penalty)));
}

void Attending::mask_future(Builder& b, ValueId first) {
  require_heads(b, *this);
  const Term allowed = iota(b, b.shape(keys)[2]) <= iota(b, b.shape(queries)[2], 1) + first;
  mask(b, allowed, -std::numeric_limits<double>::infinity());
}

std::array<ValueId, 4> attention_stages(Builder& b, const Attending& a) {
  require_heads(b, a);
  const Shape& q = b.shape(a.queries);
  const Term products = matmul(b, a.queries, transpose_matrices(b, for_each_head(b, a.keys, q[1])));
  const Term scaled = a.scale ? products * *a.scale
                              : products / size_term(b, q[3]).cast(b.dtype(products))(Fn::Sqrt);
  const Term capped = a.softcap > 0 ? (scaled / a.softcap)(Fn::Tanh)*a.softcap : scaled;
  const Term biased = a.bias ? capped + *a.bias : capped;
  if (!a.sinks) return {scaled, capped, biased, softmax(b, biased)};
  const ValueId sinks = b.expand(unsqueeze(b, *a.sinks, 1, 2), {q[0], q[1], q[2], 1});
  const ValueId weights = softmax(b, concat(b, {biased, sinks}, 3));
  return {scaled, capped, biased, b.slice(weights, 3, 0, b.shape(biased)[3])};
}

ValueId attend(Builder& b, const Attending& a) {
  require_heads(b, a);
  const Shape& q = b.shape(a.queries);
  if (b.dtype(a.queries) != DType::F32 || a.softcap > 0 || a.sinks ||
      (!a.scale && !q[3].is_constant())) {
    return matmul(b, attention_stages(b, a)[3], for_each_head(b, a.values, q[1]));
  }
  Values inputs{a.queries, a.keys, a.values};
  if (a.bias) inputs.push_back(*a.bias);
  const float scale = a.scale ? *a.scale : 1 / std::sqrt(static_cast<float>(q[3].value()));
  return swap_heads_and_positions(b, b.add(Attention{scale}, inputs));
}

ValueId rotate(Builder& b, ValueId x, ValueId cosines, ValueId sines, bool interleaved) {
  const Inference in({&b.type(x), &b.type(cosines), &b.type(sines)});
  for (int64_t i = 0; i < in.size(); ++i) in.require_rank(i, i == 0 ? 4 : 3, i == 0 ? 4 : 3);
  const Dim pairs = b.shape(cosines)[2];
  const ValueId cos = unsqueeze(b, cosines, 1);
  const ValueId sin = unsqueeze(b, sines, 1);
  const ValueId minus_sin = b.map(Fn::Neg, {sin});
  const ValueId rest = b.slice(x, 3, pairs * 2, b.shape(x)[3] - (pairs * 2));
  if (!interleaved) {
    const Term first(b, b.slice(x, 3, 0, pairs));
    const Term second(b, b.slice(x, 3, pairs, pairs));
    return concat(
        b, {first(Fn::MulAdd, cos, second * minus_sin), first(Fn::MulAdd, sin, second * cos), rest},
        3);
  }
  // Interleaving the tables, which all heads share, leaves one pass over x in its own order.
  const auto table = [&](ValueId even, ValueId odd) {
    return concat(b, {unsqueeze(b, even, 4), unsqueeze(b, odd, 4)}, 4);
  };
  const Term both(b, split_axis(b, b.slice(x, 3, 0, pairs * 2), 3, {pairs, 2}));
  const Term swapped(b, b.slice(both, 4, 1, 2, -1));
  const Term turned = both(Fn::MulAdd, table(cos, cos), swapped * table(minus_sin, sin));
  return concat(b, {merge_axes(b, turned, 3, 5), rest}, 3);
}

}  // namespace ingot::importer
