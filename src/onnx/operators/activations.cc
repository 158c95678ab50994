// Activations that take parameters or more than one function.
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

Term operand(const OnnxNode& node) { return {node.builder(), node.input(0)}; }

Values relu(OnnxNode& node) { return {operand(node)(Fn::Max, 0.0)}; }

Values leaky_relu(OnnxNode& node) { return {operand(node)(Fn::PRelu, node.real("alpha", 0.01F))}; }

Values prelu(OnnxNode& node) {
  ValueId slope = node.input(1);
  // Before opset 7, a vector has one slope for each channel.
  if (node.opset() < 7 && node.rank(1) == 1 && node.rank(0) > 2) {
    slope = unsqueeze(node.builder(), slope, 1, node.rank(0) - 2);
  }
  return {operand(node)(Fn::PRelu, slope)};
}

Values thresholded_relu(OnnxNode& node) {
  const Term x = operand(node);
  return {(x.number(node.real("alpha", 1)) < x).select(x, x.number(0))};
}

Term exponential_linear(const Term& x, const Term& exponent, double alpha) {
  return (x < 0.0).select((exponent(Fn::Exp) - 1.0) * alpha, x);
}

Values elu(OnnxNode& node) {
  const Term x = operand(node);
  return {exponential_linear(x, x, node.real("alpha", 1))};
}

Values selu(OnnxNode& node) {
  const Term x = operand(node);
  return {exponential_linear(x, x, node.real("alpha", 1.67326319F)) *
          node.real("gamma", 1.05070102F)};
}

Values celu(OnnxNode& node) {
  const Term x = operand(node);
  const double alpha = node.real("alpha", 1);
  return {exponential_linear(x, x / alpha, alpha)};
}

Values hard_sigmoid(OnnxNode& node) {
  const Term x = operand(node);
  return {
      x(Fn::HardSigmoid, x.number(node.real("alpha", 0.2F)), x.number(node.real("beta", 0.5F)))};
}

Values shrink(OnnxNode& node) {
  const DType dtype = node.builder().dtype(node.input(0));
  const Term x = operand(node).cast(is_float(dtype) ? dtype : DType::F64);
  const Term shrunk = x - (x(Fn::Sign) * node.real("bias", 0));
  return {
      (x.number(node.real("lambd", 0.5F)) < x(Fn::Abs)).select(shrunk, x.number(0)).cast(dtype)};
}

Values softsign(OnnxNode& node) {
  const Term x = operand(node);
  return {x / (x(Fn::Abs) + 1.0)};
}

Values mish(OnnxNode& node) {
  const Term x = operand(node);
  return {x * x(Fn::Softplus)(Fn::Tanh)};
}

Term gated(const Term& x, double alpha) {
  return alpha == 1 ? x(Fn::Silu) : x * (x * alpha)(Fn::Sigmoid);
}

Values swish(OnnxNode& node) { return {gated(operand(node), node.real("alpha", 1))}; }
Values quick_gelu(OnnxNode& node) { return {gated(operand(node), node.real("alpha", 1.702F))}; }

Values gelu(OnnxNode& node) {
  return {
      operand(node)(node.choice("approximate", {"none", "tanh"}) == 0 ? Fn::Gelu : Fn::GeluTanh)};
}

template <Fn kFn>
Values after_bias(OnnxNode& node) {
  const Term x = operand(node);
  return {(node.has_input(1) ? x + node.input(1) : x)(kFn)};
}

}  // namespace

OperatorTable activation_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"Celu", celu},
      {"Elu", elu},
      {"Gelu", gelu},
      {"HardSigmoid", hard_sigmoid},
      {"LeakyRelu", leaky_relu},
      {"Mish", mish},
      {"PRelu", prelu},
      {"Relu", relu},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Softsign", softsign},
      {"Swish", swish},
      {"ThresholdedRelu", thresholded_relu},
      {"BiasGelu", after_bias<Fn::Gelu>, kMicrosoft},
      {"FastGelu", after_bias<Fn::GeluTanh>, kMicrosoft},
      {"Gelu", gelu, kMicrosoft},
      {"QuickGelu", quick_gelu, kMicrosoft},
  });
  return kTable;
}

}  // namespace ingot::importer
