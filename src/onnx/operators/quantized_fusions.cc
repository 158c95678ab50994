// The operators that ONNX Runtime's quantiser writes: a float operator between a dequantisation and
// a quantisation, or an integer product with its scales.
#include "onnx/operators/arrange.h"
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "onnx/operators/spatial.h"
#include "onnx/registry.h"

namespace ingot::importer {
namespace {

// The numbers are positions of inputs.
Term real(const OnnxNode& node, int64_t x, int64_t scale, int64_t zero) {
  Builder& b = node.builder();
  const auto number = [&](int64_t index) {
    return Term(b, b.reshape(node.input(index), {})).cast(DType::F32);
  };
  const Term value = Term(b, node.input(x)).cast(DType::F32);
  return (node.has_input(zero) ? value - number(zero) : value) * number(scale);
}

// For an input that its scale and zero point follow.
Term real(const OnnxNode& node, int64_t x) { return real(node, x, x + 1, x + 2); }

// By the scale at this position and the zero point after it.
ValueId quantized(const OnnxNode& node, ValueId y, int64_t scale) {
  Builder& b = node.builder();
  const ValueId zero =
      node.has_input(scale + 1) ? node.input(scale + 1) : b.scalar(node.dtype(0), 0);
  return import_as(node, "QuantizeLinear", {y, node.input(scale), zero})[0];
}

// The operator's name without "QLinear".
std::string_view float_operator(const OnnxNode& node) {
  return node.op_type().substr(std::string_view("QLinear").size());
}

Values unary(OnnxNode& node) {
  Builder& b = node.builder();
  const bool is_channels_last = node.flag("channels_last");
  const ValueId x = is_channels_last ? to_channels_first(b, real(node, 0)) : real(node, 0);
  const ValueId y = import_as(node, float_operator(node), {x})[0];
  return {quantized(node, is_channels_last ? to_channels_last(b, y) : y, 3)};
}

Values softmax_of_reals(OnnxNode& node) {
  const int64_t axis = node.axis("axis", node.rank(0), -1);
  const ValueId y = softmax_along(node.builder(), real(node, 0), axis, node.integer("opset") < 13);
  return {quantized(node, y, 3)};
}

template <Fn kFn>
Values binary(OnnxNode& node) {
  const Term a = real(node, 0);
  return {quantized(node, a(kFn, real(node, 3)), 6)};
}

Values where(OnnxNode& node) {
  const Term if_true = real(node, 1);
  return {quantized(node, Term(node.builder(), node.input(0)).select(if_true, real(node, 4)), 7)};
}

Values concat_reals(OnnxNode& node) {
  std::vector<std::optional<ValueId>> parts;
  for (int64_t i = 2; i < node.input_count(); i += 3) parts.emplace_back(real(node, i));
  return {quantized(node, import_as(node, "Concat", parts)[0], 0)};
}

Values gemm(OnnxNode& node) {
  Builder& b = node.builder();
  const auto operand = [&](int64_t index, std::string_view transposes) {
    return node.flag(transposes) ? transpose_matrices(b, node.input(index)) : node.input(index);
  };
  Term sums(b, import_as(node, "MatMulInteger",
                         {operand(0, "transA"), operand(3, "transB"), node.optional_input(2),
                          node.optional_input(5)})[0]);
  if (node.has_input(6)) sums = sums + node.input(6);
  const Term scale = Term(b, node.input(1)) * node.real("alpha", 1) * node.input(4);
  const Term y = sums.cast(DType::F32) * scale;
  return {node.has_input(7) ? quantized(node, y, 7) : ValueId(y)};
}

// `inputs` are those of MatMulInteger.
Values scaled_product(const OnnxNode& node, const std::vector<std::optional<ValueId>>& inputs,
                      const Term& scale, int64_t bias) {
  const Term sums(node.builder(), import_as(node, "MatMulInteger", inputs)[0]);
  const Term y = sums.cast(DType::F32) * scale;
  return {node.has_input(bias) ? y + node.input(bias) : y};
}

Values matmul_integer_to_float(OnnxNode& node) {
  const Term scale = Term(node.builder(), node.input(2)) * node.input(3);
  return scaled_product(
      node, {node.input(0), node.input(1), node.optional_input(4), node.optional_input(5)}, scale,
      6);
}

Values dynamic_quantize_matmul(OnnxNode& node) {
  const Values a = import_as(node, "DynamicQuantizeLinear", {node.input(0)});
  const Term scale = Term(node.builder(), a[1]) * node.input(2);
  return scaled_product(node, {a[0], node.input(1), a[2], node.optional_input(3)}, scale, 4);
}

Values embed_layer_normalization(OnnxNode& node) {
  std::vector<std::optional<ValueId>> inputs{node.input(0), node.optional_input(1)};
  for (int64_t i = 2; i < 7; ++i) {
    inputs.push_back(node.has_input(i) ? std::optional<ValueId>(real(node, i, i + 6, i + 11))
                                       : std::nullopt);
  }
  inputs.push_back(node.optional_input(7));
  return import_as(node, "EmbedLayerNormalization", inputs, kMicrosoft);
}

}  // namespace

OperatorTable quantized_fusion_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"DynamicQuantizeMatMul", dynamic_quantize_matmul, kMicrosoft},
      {"MatMulIntegerToFloat", matmul_integer_to_float, kMicrosoft},
      {"QEmbedLayerNormalization", embed_layer_normalization, kMicrosoft},
      {"QGemm", gemm, kMicrosoft},
      {"QLinearAdd", binary<Fn::Add>, kMicrosoft},
      {"QLinearAveragePool", unary, kMicrosoft},
      {"QLinearConcat", concat_reals, kMicrosoft},
      {"QLinearGlobalAveragePool", unary, kMicrosoft},
      {"QLinearLeakyRelu", unary, kMicrosoft},
      {"QLinearMul", binary<Fn::Mul>, kMicrosoft},
      {"QLinearSigmoid", unary, kMicrosoft},
      {"QLinearSoftmax", softmax_of_reals, kMicrosoft},
      {"QLinearWhere", where, kMicrosoft},
  });
  return kTable;
}

}  // namespace ingot::importer
