// Arithmetic, logic and comparisons.
#include <limits>

#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

template <Fn kFn>
Values unary(OnnxNode& node) {
  return {node.builder().map(kFn, {node.input(0)})};
}

// Before opset 7, the second operand may start at an axis of the first instead of at its end.
ValueId second_operand(const OnnxNode& node) {
  if (node.opset() >= 7 || !node.has("axis")) return node.input(1);
  const int64_t trailing = node.rank(0) - node.axis("axis", node.rank(0)) - node.rank(1);
  return unsqueeze(node.builder(), node.input(1), node.rank(1), trailing);
}

template <Fn kFn>
Values binary(OnnxNode& node) {
  return {node.builder().map(kFn, {node.input(0), second_operand(node)})};
}

template <Fn kFn>
Values mirrored(OnnxNode& node) {
  return {node.builder().map(kFn, {second_operand(node), node.input(0)})};
}

template <Fn kFn>
Values variadic(OnnxNode& node) {
  Term total(node.builder(), node.input(0));
  for (int64_t i = 1; i < node.input_count(); ++i) total = total(kFn, node.input(i));
  return {total};
}

Values mean(OnnxNode& node) {
  const Term sum(node.builder(), variadic<Fn::Add>(node)[0]);
  return {sum / static_cast<double>(node.input_count())};
}

Values mod(OnnxNode& node) {
  return node.flag("fmod") ? binary<Fn::Rem>(node) : binary<Fn::Mod>(node);
}

Values bit_shift(OnnxNode& node) {
  return node.choice("direction", {"LEFT", "RIGHT"}) == 0 ? binary<Fn::ShiftLeft>(node)
                                                          : binary<Fn::ShiftRight>(node);
}

Values pow(OnnxNode& node) {
  Builder& b = node.builder();
  const Term base(b, node.input(0));
  const Term exponent(b, second_operand(node));
  const DType dtype = b.dtype(base);
  const DType working = is_float(dtype) || !is_float(b.dtype(exponent)) ? dtype : DType::F64;
  return {base.cast(working)(Fn::Pow, exponent.cast(working)).cast(dtype)};
}

Values reciprocal(OnnxNode& node) {
  const Term x(node.builder(), node.input(0));
  return {x.number(1) / x};
}

// The input in a dtype that can be compared.
Term comparable(const OnnxNode& node) {
  const Term x(node.builder(), node.input(0));
  return node.dtype(0) == DType::F64 ? x : x.cast(DType::F32);
}

Values is_nan(OnnxNode& node) { return {comparable(node)(Fn::IsNan)}; }

Values is_inf(OnnxNode& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Term x = comparable(node);
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  if (positive && negative) return {x(Fn::Abs)(Fn::Equal, kInfinity)};
  if (positive || negative) return {x(Fn::Equal, positive ? kInfinity : -kInfinity)};
  return {x < x};
}

Values where(OnnxNode& node) {
  return {node.builder().map(Fn::Select, {node.input(0), node.input(1), node.input(2)})};
}

Values clip(OnnxNode& node) {
  Builder& b = node.builder();
  const Term x(b, node.input(0));
  const auto bound = [&](std::string_view name, int64_t index) -> std::optional<ValueId> {
    if (node.has(name)) return x.number(node.real(name));
    if (!node.has_input(index)) return std::nullopt;
    return b.reshape(node.input(index), {});
  };
  const std::optional<ValueId> low = bound("min", 1);
  const std::optional<ValueId> high = bound("max", 2);
  if (low && high) return {x(Fn::Clip, *low, *high)};
  if (low) return {x(Fn::Max, *low)};
  return {high ? x(Fn::Min, *high) : x};
}

// Float8E8M0 holds only powers of two, so the rounding is ONNX's to choose.
ValueId to_power_of_two(const OnnxNode& node, ValueId value) {
  constexpr double kLeast = 0x1p-127;
  constexpr double kMost = 0x1p127;
  Builder& b = node.builder();
  Term x = Term(b, value).cast(DType::F64)(Fn::Abs);
  if (node.flag("saturate", true)) x = x(Fn::Clip, x.number(kLeast), x.number(kMost));
  const Term near = x.cast(DType::F8E8M0).cast(DType::F64);
  const Term down = (near <= x).select(near, near * 0.5);
  const size_t mode = node.choice("round_mode", {"up", "nearest", "down"});
  if (mode == 2) return down.cast(DType::F8E8M0);
  return (mode == 0 ? x <= down : x < down * 1.5).select(down, down * 2.0).cast(DType::F8E8M0);
}

Values cast_to(OnnxNode& node, DType to) {
  node.results_are_exact();
  const ValueId x = node.moved_input(0);
  if (to == DType::F8E8M0 && node.dtype(0) != to) return {to_power_of_two(node, x)};
  const bool saturates =
      to >= DType::F8E4M3FN && to <= DType::F8E5M2FNUZ && node.flag("saturate", true);
  return {node.builder().cast(x, to, saturates ? Fn::CastSaturating : Fn::Cast)};
}

Values cast(OnnxNode& node) { return cast_to(node, node.element_type("to")); }
Values cast_like(OnnxNode& node) { return cast_to(node, node.dtype(1)); }

Values dropout(OnnxNode& node) {
  const bool trains = node.has_input(2) && node.constant_int(2) != 0;
  if (trains && (!node.has_input(1) || node.constant_float(1) != 0)) {
    throw Unsupported("dropout in training mode is not supported");
  }
  if (!node.has_output(1)) return {node.moved_input(0)};
  const DType mask = node.opset() < 10 ? node.dtype(0) : DType::Bool;
  return {node.moved_input(0), filled(node.builder(), mask, 1, node.shape(0))};
}

}  // namespace

OperatorTable elementwise_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"Abs", unary<Fn::Abs>},
      {"Acos", unary<Fn::Acos>},
      {"Acosh", unary<Fn::Acosh>},
      {"Add", binary<Fn::Add>},
      {"And", binary<Fn::And>},
      {"Asin", unary<Fn::Asin>},
      {"Asinh", unary<Fn::Asinh>},
      {"Atan", unary<Fn::Atan>},
      {"Atanh", unary<Fn::Atanh>},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<Fn::And>},
      {"BitwiseNot", unary<Fn::Not>},
      {"BitwiseOr", binary<Fn::Or>},
      {"BitwiseXor", binary<Fn::Xor>},
      {"Cast", cast},
      {"CastLike", cast_like},
      {"Ceil", unary<Fn::Ceil>},
      {"Clip", clip},
      {"Cos", unary<Fn::Cos>},
      {"Cosh", unary<Fn::Cosh>},
      {"Div", binary<Fn::Div>},
      {"Dropout", dropout},
      {"Equal", binary<Fn::Equal>},
      {"Erf", unary<Fn::Erf>},
      {"Exp", unary<Fn::Exp>},
      {"Floor", unary<Fn::Floor>},
      {"Greater", mirrored<Fn::Less>},
      {"GreaterOrEqual", mirrored<Fn::LessEqual>},
      {"HardSwish", unary<Fn::HardSwish>},
      {"IsInf", is_inf},
      {"IsNaN", is_nan},
      {"Less", binary<Fn::Less>},
      {"LessOrEqual", binary<Fn::LessEqual>},
      {"Log", unary<Fn::Log>},
      {"Max", variadic<Fn::Max>},
      {"Mean", mean},
      {"Min", variadic<Fn::Min>},
      {"Mod", mod},
      {"Mul", binary<Fn::Mul>},
      {"Neg", unary<Fn::Neg>},
      {"Not", unary<Fn::Not>},
      {"Or", binary<Fn::Or>},
      {"Pow", pow},
      {"Reciprocal", reciprocal},
      {"Round", unary<Fn::Round>},
      {"Sigmoid", unary<Fn::Sigmoid>},
      {"Sign", unary<Fn::Sign>},
      {"Sin", unary<Fn::Sin>},
      {"Sinh", unary<Fn::Sinh>},
      {"Softplus", unary<Fn::Softplus>},
      {"Sqrt", unary<Fn::Sqrt>},
      {"Sub", binary<Fn::Sub>},
      {"Sum", variadic<Fn::Add>},
      {"Tan", unary<Fn::Tan>},
      {"Tanh", unary<Fn::Tanh>},
      {"Where", where},
      {"Xor", binary<Fn::Xor>},
  });
  return kTable;
}

}  // namespace ingot::importer
