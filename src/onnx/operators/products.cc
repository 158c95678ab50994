// Matrix products and convolution.
#include "graph/ops/products.h"

#include "onnx/model_def.h"
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "onnx/operators/spatial.h"
#include "onnx/registry.h"

namespace ingot::importer {
namespace {

Term times(Builder& b, const Term& x, double factor) {
  const DType dtype = b.dtype(x);
  if (factor == 1) return x;
  return is_float(dtype) ? x * factor : (x.cast(DType::F64) * factor).cast(dtype);
}

Values plain_matmul(OnnxNode& node) {
  return {matmul(node.builder(), node.input(0), node.input(1))};
}

ValueId operand(const OnnxNode& node, int64_t index, std::string_view transposes) {
  const ValueId x = node.input(index);
  return node.flag(transposes) && node.rank(index) > 1 ? transpose_matrices(node.builder(), x) : x;
}

Values gemm(OnnxNode& node) {
  Builder& b = node.builder();
  node.require_rank(0, 2, 2);
  node.require_rank(1, 2, 2);
  const Term product = matmul(b, operand(node, 0, "transA"), operand(node, 1, "transB"));
  const Term y = times(b, product, node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  if (!node.has_input(2) || beta == 0) return {y};
  node.require_rank(2, 0, 2);
  return {y + times(b, {b, node.input(2)}, beta)};
}

Values fused_matmul(OnnxNode& node) {
  Builder& b = node.builder();
  const auto side = [&](int64_t index, std::string_view batch, std::string_view matrix) {
    ValueId x = node.input(index);
    if (node.flag(batch)) x = b.move_axis(x, 0, b.rank(x) - 2);
    return node.flag(matrix) && b.rank(x) > 1 ? transpose_matrices(b, x) : x;
  };
  const ValueId left = side(0, "transBatchA", "transA");
  return {times(b, matmul(b, left, side(1, "transBatchB", "transB")), node.real("alpha", 1))};
}

Values conv(OnnxNode& node) {
  Builder& b = node.builder();
  node.require_rank(1, 3);
  if (node.dtype(0) == DType::F64) throw Unsupported("cannot convolve float64");
  const Ints kernel = node.has("kernel_shape") ? node.integers("kernel_shape")
                                               : to_ints(std::span(node.shape(1)).subspan(2));
  const Conv op{window_of(node, node.shape(0), kernel).window, node.integer("group", 1)};
  // [N, C, kernel...] to [kernel..., C, N]
  Ints order = identity_permutation(node.rank(1));
  order.erase(order.begin(), order.begin() + 2);
  order.insert(order.end(), {1, 0});
  Term y(b, b.add(op, {to_channels_last(b, node.input(0)), b.transpose(node.input(1), order)}));
  if (node.has_input(2)) y = y + b.reshape(node.input(2), {b.shape(y).back()});
  return {to_channels_first(b, y)};
}

// Applies the operator that the node's attribute "activation" names, with these attributes.
Values activated(const OnnxNode& node, ValueId y, std::vector<AttributeDef> attributes) {
  const NodeDef def{.op_type = node.text("activation"), .attributes = std::move(attributes)};
  const Operator* activation = find_operator(def);
  if (activation == nullptr || activation->import == nullptr) {
    throw Unsupported("the activation {:?} is not supported", def.op_type);
  }
  return import_as(OnnxNode(def, node.scope()), def.op_type, {y});
}

Values fused_conv(OnnxNode& node) {
  Term y(node.builder(), conv(node)[0]);
  if (node.has_input(3)) y = y + node.input(3);
  if (!node.has("activation")) return {y};
  const bool clips = node.text("activation") == "Clip";
  std::vector<AttributeDef> attributes;
  for (const float value : node.reals("activation_params")) {
    const char* name = attributes.empty() ? (clips ? "min" : "alpha") : (clips ? "max" : "beta");
    attributes.push_back({.name = name, .value = value});
  }
  return activated(node, y, std::move(attributes));
}

Values fused_gemm(OnnxNode& node) {
  std::vector<AttributeDef> attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (!node.has("activation_" + name)) continue;
    attributes.push_back({.name = name, .value = node.real("activation_" + name)});
  }
  return activated(node, gemm(node)[0], std::move(attributes));
}

}  // namespace

OperatorTable product_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"Conv", conv},
      {"Gemm", gemm},
      {"MatMul", plain_matmul},
      {"FusedConv", fused_conv, kMicrosoft},
      {"FusedGemm", fused_gemm, kMicrosoft},
      {"FusedMatMul", fused_matmul, kMicrosoft},
  });
  return kTable;
}

}  // namespace ingot::importer
