#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

constexpr float kEpsilon = 1e-5F;
// The default of the operators that ONNX Runtime's transformer optimiser writes.
constexpr float kFusedEpsilon = 1e-12F;

// A parameter in the dtype of the first input.
Term parameter(const OnnxNode& node, int64_t index) {
  Builder& b = node.builder();
  return Term(b, node.input(index)).cast(b.dtype(node.input(0)));
}

// A value that starts at the channel axis of the first input.
Term per_channel(const OnnxNode& node, ValueId value) {
  Builder& b = node.builder();
  const int64_t rank = b.rank(value);
  return {b, unsqueeze(b, value, rank, std::max<int64_t>(node.rank(0) - 1 - rank, 0))};
}

template <bool kLog>
Values softmax_along_axis(OnnxNode& node) {
  const bool flattens = node.opset() < 13;
  const int64_t axis = node.axis("axis", node.rank(0), flattens && node.rank(0) > 1 ? 1 : -1);
  return {softmax_along(node.builder(), node.input(0), axis, flattens, kLog)};
}

Values batch_normalization(OnnxNode& node) {
  Builder& b = node.builder();
  const Term x(b, node.input(0));
  Term mean = parameter(node, 3);
  Term variance = parameter(node, 4);
  Values results(1);
  // Before opset 14, more outputs were the sign of training.
  const bool has_statistics = node.opset() < 14 && node.has_output(1) && !node.flag("is_test");
  if (node.flag("training_mode") || has_statistics) {
    node.require_rank(0, 2);
    Ints others = identity_permutation(node.rank(0));
    others.erase(others.begin() + 1);
    const double momentum = node.real("momentum", 0.9F);
    const auto update = [&](Term& statistic, ValueId samples) {
      const Term current(
          b, b.reshape(reduce(b, Reduce::Kind::Mean, samples, others), b.shape(statistic)));
      results.push_back((statistic * momentum) + (current * (1 - momentum)));
      statistic = current;
    };
    update(mean, x);
    const Term deviation = x - per_channel(node, mean);
    update(variance, deviation * deviation);
    results.insert(results.end(), {mean, variance});
  }
  const Term gain = parameter(node, 1) / (variance + node.real("epsilon", kEpsilon))(Fn::Sqrt);
  const Term offset = parameter(node, 2) - (mean * gain);
  results[0] = (x * per_channel(node, gain)) + per_channel(node, offset);
  return results;
}

Values instance_normalization(OnnxNode& node) {
  node.require_rank(0, 2);
  const Term y = normalize(node.builder(), node.input(0), 2, node.real("epsilon", kEpsilon));
  return {(y * per_channel(node, parameter(node, 1))) + per_channel(node, parameter(node, 2))};
}

Values group_normalization(OnnxNode& node) {
  Builder& b = node.builder();
  node.require_rank(0, 2);
  const Dim groups = node.integer("num_groups");
  const Dim members = floor_div(node.shape(0)[1], groups);
  const Dim size = members * element_count(std::span(node.shape(0)).subspan(2));
  const ValueId grouped = b.reshape(node.input(0), {node.shape(0)[0], groups, size});
  const Term y(b,
               b.reshape(normalize(b, grouped, 2, node.real("epsilon", kEpsilon)), node.shape(0)));
  const auto affine = [&](int64_t index) {
    ValueId value = parameter(node, index);
    // Before opset 21 there is one for each group.
    if (node.opset() < 21 && b.shape(value) == Shape{groups}) {
      value = merge_axes(b, b.expand(unsqueeze(b, value, 1), {groups, members}), 0, 2);
    }
    return per_channel(node, value);
  };
  return {(y * affine(1)) + affine(2)};
}

struct LayerNorm {
  int64_t axis;
  float epsilon;
  bool centred;
};

// `scale` and `bias` are the positions of inputs, of which the second may be absent.
Term scaled(const OnnxNode& node, ValueId x, const LayerNorm& norm, int64_t scale, int64_t bias) {
  Builder& b = node.builder();
  const auto like_x = [&](int64_t index) { return b.cast(node.input(index), b.dtype(x)); };
  const Term y = normalize(b, x, norm.axis, norm.epsilon, norm.centred) * like_x(scale);
  return norm.centred && node.has_input(bias) ? y + like_x(bias) : y;
}

// The mean, and the inverse of the standard deviation.
Values statistics(Builder& b, Term x, const LayerNorm& norm) {
  const Ints all = identity_permutation(b.rank(x));
  const Ints axes(all.begin() + norm.axis, all.end());
  const Term mean = reduce(b, Reduce::Kind::Mean, x, axes);
  const Term deviation = norm.centred ? x - mean : x;
  const Term variance = reduce(b, Reduce::Kind::Mean, deviation * deviation, axes);
  const Term inverse = x.number(1) / (variance + norm.epsilon)(Fn::Sqrt);
  return {mean.cast(DType::F32), inverse.cast(DType::F32)};
}

template <bool kCentred>
Values layer_normalization(OnnxNode& node) {
  const Term x(node.builder(), node.input(0));
  const LayerNorm norm{node.axis("axis", node.rank(0), -1), node.real("epsilon", kEpsilon),
                       kCentred};
  const ValueId y = scaled(node, x, norm, 1, 2);
  if (node.output_count() == 1) return {y};
  const Values extra = statistics(node.builder(), x, norm);
  return kCentred ? Values{y, extra[0], extra[1]} : Values{y, extra[1]};
}

template <bool kCentred>
Values skip_layer_normalization(OnnxNode& node) {
  node.require_rank(0, 1);
  constexpr int64_t kBias = kCentred ? 4 : 3;
  Term sum(node.builder(), node.input(0));
  if (node.has_input(kBias)) sum = sum + node.input(kBias);
  sum = sum + node.input(1);
  const LayerNorm norm{node.rank(0) - 1, node.real("epsilon", kFusedEpsilon), kCentred};
  const ValueId y = scaled(node, sum, norm, 2, 3);
  const Values extra = statistics(node.builder(), sum, norm);
  return {y, extra[0], extra[1], sum};
}

Values embed_layer_normalization(OnnxNode& node) {
  Builder& b = node.builder();
  node.require_rank(0, 2, 2);
  const Shape& ids = node.shape(0);
  const auto lookup = [&](int64_t table, ValueId indices) {
    return Term(b, gather(b, node.moved_input(table), indices)).cast(DType::F32);
  };
  Term sum = lookup(2, node.input(0)) +
             lookup(3, node.has_input(8) ? node.input(8) : ValueId(iota(b, ids[1])));
  if (node.has_input(1)) sum = sum + lookup(4, node.input(1));
  ValueId lengths = filled(b, DType::I32, 0, {ids[0]});
  if (node.has_input(7)) {
    const Term kept = Term(b, node.input(7))(Fn::Equal, 1.0).cast(DType::I32);
    lengths = b.reshape(reduce(b, Reduce::Kind::Sum, kept, {1}), {ids[0]});
  }
  return {scaled(node, sum, {2, node.real("epsilon", kFusedEpsilon), true}, 5, 6), lengths, sum};
}

}  // namespace

OperatorTable normalization_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LayerNormalization", layer_normalization<true>},
      {"LogSoftmax", softmax_along_axis<true>},
      {"RMSNormalization", layer_normalization<false>},
      {"SimplifiedLayerNormalization", layer_normalization<false>},
      {"Softmax", softmax_along_axis<false>},
      {"EmbedLayerNormalization", embed_layer_normalization, kMicrosoft},
      {"SkipLayerNormalization", skip_layer_normalization<true>, kMicrosoft},
      {"SkipSimplifiedLayerNormalization", skip_layer_normalization<false>, kMicrosoft},
  });
  return kTable;
}

}  // namespace ingot::importer
