// Finds attention among plain operators.
#include <algorithm>
#include <cmath>

#include "compiler/rules.h"
#include "graph/ops/products.h"
#include "graph/ops/rows.h"
#include "graph/ops/views.h"

namespace ingot::rules {
namespace {

bool have_same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

// Looks through a Reshape that only regroups the batch axes.
ValueId before_regrouping(const Site& s, ValueId value) {
  const auto reshape = s.private_producer<Reshape>(value);
  return reshape && have_same_matrices(s.shape(reshape->input(0)), s.shape(value))
             ? reshape->input(0)
             : value;
}

// The steps from a product of queries and keys to the input of a softmax.
struct Scores {
  struct Mask {
    ValueId value{};              // what is added, or the condition of a fill
    std::optional<ValueId> fill;  // so low that adding it is the same as putting it there
    bool fills_where_true = false;
    Shape shape;  // of the scores where it applies
  };

  ValueId queries{};
  ValueId turned_keys{};
  double scale = 1;
  Values gains;  // that are the same for all the keys of a query
  std::vector<Mask> masks;
  Shape shape;  // at the last mask
};

std::optional<Scores> trace_scores(const Site& s, ValueId value, int steps = 8) {
  constexpr double kAbsorbing = -1e30;
  value = before_regrouping(s, value);
  if (steps == 0 || !s.is_private(value)) return std::nullopt;
  if (const auto product = s.producer<MatMul>(value); product && is_bare(&product->op)) {
    return Scores{
        .queries = product->input(0), .turned_keys = product->input(1), .shape = s.shape(value)};
  }
  // A mask may have its own name for the count of keys. The values then vouch that it is the same.
  const auto trace = [&](ValueId input) {
    const Shape& from = s.shape(input);
    const Shape& to = s.shape(value);
    const bool keeps_rows = !from.empty() && from.size() == to.size() &&
                            std::equal(from.begin(), from.end() - 1, to.begin());
    return keeps_rows ? trace_scores(s, input, steps - 1) : std::nullopt;
  };
  const auto masked = [&](ValueId input, Scores::Mask mask) -> std::optional<Scores> {
    std::optional<Scores> scores = trace(input);
    if (!scores) return std::nullopt;
    scores->shape = mask.shape = s.shape(value);
    scores->masks.push_back(mask);
    return scores;
  };
  for (const Fn fn : {Fn::Mul, Fn::Div}) {
    const auto scaled = s.with_number(value, fn);
    std::optional<Scores> scores = scaled ? trace(scaled->first) : std::nullopt;
    if (!scores || !scores->masks.empty()) continue;
    scores->scale *= fn == Fn::Mul ? scaled->second : 1 / scaled->second;
    return scores;
  }
  const Values* factors = s.arguments(value, Fn::Mul);
  for (int i = 0; factors != nullptr && i < 2; ++i) {
    const ValueId gain = (*factors)[1 - i];
    if (s.rank(gain) != 0 && s.shape(gain).back() != 1) continue;
    std::optional<Scores> scores = trace((*factors)[i]);
    if (!scores || !scores->masks.empty() || scores->shape != s.shape(value)) continue;
    scores->gains.push_back(gain);
    return scores;
  }
  const Values* terms = s.arguments(value, Fn::Add);
  const Values* choices = s.arguments(value, Fn::Select);
  for (int i = 0; i < 2; ++i) {
    std::optional<Scores> scores;
    if (terms != nullptr) {
      scores = masked((*terms)[i], {(*terms)[1 - i]});
    } else if (choices != nullptr && s.number((*choices)[2 - i]).value_or(0) <= kAbsorbing) {
      scores = masked((*choices)[1 + i], {choices->front(), (*choices)[2 - i], i == 1});
    }
    if (scores) return scores;
  }
  return std::nullopt;
}

// Takes a constant factor off queries or keys, so that it need not be applied to all the keys.
ValueId unscaled(Site& s, ValueId value, double& scale, int steps = 4) {
  if (const auto product = s.is_private(value) ? s.with_number(value, Fn::Mul) : std::nullopt) {
    if (s.shape(product->first) != s.shape(value) ||
        !std::isnormal(static_cast<float>(scale * product->second))) {
      return value;
    }
    scale *= product->second;
    return product->first;
  }
  const bool is_view = s.private_producer<Reshape>(value) || s.private_producer<Transpose>(value);
  if (!is_view || steps == 0) return value;
  const Node& view = *s.graph().producer(value);
  const ValueId inside = unscaled(s, view.inputs[0], scale, steps - 1);
  return inside == view.inputs[0] ? value : s.add(view.op, {inside});
}

// A mask for scores of its own shape, as one for [items, heads, queries, keys].
ValueId in_four_axes(Site& s, const Scores::Mask& mask, const Dim& items, const Dim& heads) {
  const int64_t rank = std::max<int64_t>(std::ssize(mask.shape), 3);
  const ValueId value = s.with_rank(mask.value, rank);
  Shape shape = s.shape(value);
  const bool has_heads = mask.shape.size() == 2 || mask.shape.end()[-3] == heads;
  const int64_t merged = rank - (has_heads ? 3 : 2);
  const bool varies = element_count(std::span(shape).first(merged)) != 1;
  if (has_heads && rank == 4) return value;
  if (varies) std::copy_n(mask.shape.begin(), merged, shape.begin());
  const Dim own_heads = has_heads ? shape.end()[-3] : varies ? heads : 1;
  return s.reshape(s.expand(value, shape),
                   {varies ? items : 1, own_heads, shape.end()[-2], shape.back()});
}

// The sum of the masks, on as few elements as it takes.
std::optional<ValueId> joint_mask(Site& s, const Scores& scores, const Dim& items,
                                  const Dim& heads) {
  std::optional<ValueId> sum;
  for (const Scores::Mask& mask : scores.masks) {
    const ValueId value = in_four_axes(s, mask, items, heads);
    if (!mask.fill) {
      sum = sum ? s.map(Fn::Add, {*sum, value}) : value;
      continue;
    }
    const ValueId kept = sum ? *sum : s.scalar(DType::F32, 0);
    const ValueId fill = s.reshape(*mask.fill, {});
    sum = s.map(Fn::Select,
                {value, mask.fills_where_true ? fill : kept, mask.fills_where_true ? kept : fill});
  }
  return sum;
}

}  // namespace

// softmax(scale * q k^T + mask) v => attention(q, k, v, mask), also with NaN weights set to zero
Replacement find_attention(Site& s) {
  if (!is_bare(s.op<MatMul>())) return std::nullopt;
  ValueId weights = before_regrouping(s, s.operand(0));
  const Values* guard = s.is_private(weights) ? s.arguments(weights, Fn::Select) : nullptr;
  if (guard != nullptr) {
    const Values* tested = s.arguments((*guard)[0], Fn::IsNan);
    weights = (*guard)[2];
    if (tested == nullptr || tested->front() != weights || s.number((*guard)[1]) != 0.) {
      return std::nullopt;
    }
  }
  const auto softmax = guard ? s.producer<Softmax>(weights) : s.private_producer<Softmax>(weights);
  const auto scores =
      softmax && !softmax->op.log ? trace_scores(s, softmax->input(0)) : std::nullopt;
  if (!scores || !std::isnormal(static_cast<float>(scores->scale))) return std::nullopt;
  const Dim& key_count = s.shape(scores->turned_keys).back();
  if (key_count != s.shape(weights).back() && key_count != s.type(s.operand(1)).dim(-2)) {
    return std::nullopt;
  }

  const Shape batch(scores->shape.begin(), scores->shape.end() - 2);

  const Dim heads = batch.empty() ? 1 : batch.back();
  const Dim items = element_count(std::span(batch).first(std::max<size_t>(batch.size(), 1) - 1));
  double scale = scores->scale;
  const ValueId turned = unscaled(s, scores->turned_keys, scale);
  const ValueId keys = s.move_axis(turned, s.rank(turned) - 1, s.rank(turned) - 2);
  Values inputs{unscaled(s, scores->queries, scale), keys, s.operand(1)};
  // Neither product may broadcast.
  const auto batch_of = [&](ValueId v) { return Shape(s.shape(v).begin(), s.shape(v).end() - 2); };
  if (batch_of(keys) != batch_of(inputs[0]) || batch_of(inputs[2]) != batch_of(s.operand(0))) {
    return std::nullopt;
  }
  for (const ValueId gain : scores->gains) inputs[0] = s.map(Fn::Mul, {inputs[0], gain});
  for (ValueId& input : inputs) {
    input = s.reshape(input, {items, heads, s.type(input).dim(-2), s.type(input).dim(-1)});
  }
  if (const std::optional<ValueId> mask = joint_mask(s, *scores, items, heads)) {
    inputs.push_back(*mask);
  }
  const ValueId attended = s.add(Attention{static_cast<float>(scale), guard != nullptr}, inputs);
  return s.reshape(s.transpose(attended, {0, 2, 1, 3}), s.shape(s.result()));
}

}  // namespace ingot::rules
