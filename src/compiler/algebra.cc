// Rewrites of arithmetic, most of which do it once when compiling instead of in each run.
#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/rules.h"
#include "graph/ops/pad.h"
#include "graph/ops/products.h"

namespace ingot::rules {
namespace {

template <class Test>
bool is_all(const Site& s, ValueId value, const Test& test) {
  const Tensor* tensor = s.known(value);
  return tensor != nullptr && tensor->dtype() == DType::F32 &&
         std::ranges::all_of(tensor->values<float>(), test);
}

// For `fn` of something and a finite constant for each column of it: the two, in that order.
std::optional<std::pair<ValueId, ValueId>> with_row(const Site& s, ValueId value, Fn fn) {
  const Values* args = s.arguments(value, fn);
  for (int i = 0; args != nullptr && i < (fn == Fn::Div ? 1 : 2); ++i) {
    const ValueId x = (*args)[i];
    const ValueId row = (*args)[1 - i];
    const Shape& shape = s.shape(row);
    const auto is_usable = [&](float v) { return std::isfinite(v) && (fn != Fn::Div || v != 0); };
    if (s.shape(x) == s.shape(value) && (shape.empty() || element_count(shape) == shape.back()) &&
        is_all(s, row, is_usable)) {
      return std::pair(x, row);
    }
  }
  return std::nullopt;
}

// The node, if it is a product with constant weights whose last axis is that of its result.
const Node* weighted_product(const Site& s, ValueId value) {
  const bool is_product =
      is_bare(s.graph().made_by<Conv>(value)) || is_bare(s.graph().made_by<MatMul>(value));
  const Node* node = is_product && s.is_private(value) ? s.graph().producer(value) : nullptr;
  const Tensor* weights = node != nullptr ? s.known(node->inputs[1]) : nullptr;
  return weights != nullptr && !are_small_and_whole(*weights) ? node : nullptr;
}

}  // namespace

bool are_small_and_whole(const Tensor& weights) {
  const auto is_whole = [](float w) { return std::abs(w) <= 0x1p24F && w == std::trunc(w); };
  return weights.dtype() == DType::F32 && std::ranges::all_of(weights.values<float>(), is_whole);
}

// x + 0, x - 0, x * 1, x / 1 => x
Replacement drop_neutral(Site& s) {
  for (const Fn fn : {Fn::Add, Fn::Sub, Fn::Mul, Fn::Div}) {
    const Values* args = s.arguments(s.result(), fn);
    if (args == nullptr) continue;
    const float neutral = fn == Fn::Add || fn == Fn::Sub ? 0 : 1;
    const auto is_neutral = [&](float value) { return value == neutral; };
    if (is_all(s, (*args)[1], is_neutral)) return (*args)[0];
    if ((fn == Fn::Add || fn == Fn::Mul) && is_all(s, (*args)[0], is_neutral)) return (*args)[1];
  }
  return std::nullopt;
}

// x^1 => x; x^2 => x * x; x^3 => x * x * x; x^-1 => 1 / x
Replacement expand_power(Site& s) {
  const auto power = s.with_number(s.result(), Fn::Pow);
  if (!power) return std::nullopt;
  const auto [x, exponent] = *power;
  if (exponent == 1) return x;
  if (exponent == 2) return s.map(Fn::Mul, {x, x});
  if (exponent == 3) return s.map(Fn::Mul, {s.map(Fn::Mul, {x, x}), x});
  if (exponent == -1) return s.map(Fn::Div, {s.scalar(s.dtype(x), 1), x});
  return std::nullopt;
}

// (x w + b) * g => x (w * g) + b * g; (x w + b) + c => x w + (b + c)
Replacement fold_into_weights(Site& s) {
  for (const Fn fn : {Fn::Mul, Fn::Div, Fn::Add}) {
    const auto outer = with_row(s, s.result(), fn);
    if (!outer) continue;
    const auto [x, row] = *outer;
    const auto biased = s.is_private(x) ? with_row(s, x, Fn::Add) : std::nullopt;
    const Node* product = weighted_product(s, biased ? biased->first : x);
    if (product == nullptr || (fn == Fn::Add && !biased)) return std::nullopt;
    if (fn == Fn::Add) return s.map(fn, {biased->first, s.map(fn, {biased->second, row})});

    const ValueId weights = product->inputs[1];
    if (!s.is_private(weights)) return std::nullopt;
    const ValueId factors = s.reshape(row, {element_count(s.shape(row))});
    s.set_source(product->source);
    const ValueId scaled = s.add(product->op, {product->inputs[0], s.map(fn, {weights, factors})});
    return biased ? s.map(Fn::Add, {scaled, s.map(fn, {biased->second, row})}) : scaled;
  }
  return std::nullopt;
}

// conv(pad(x, zeros)) => conv(x) with wider pads
Replacement fold_pad(Site& s) {
  const auto pad = is_bare(s.op<Conv>()) ? s.producer<Pad>(s.operand(0)) : std::nullopt;
  if (!pad || pad->op.mode != Pad::Mode::Constant || s.number(pad->input(1)) != 0.0) {
    return std::nullopt;
  }
  for (const Shape* amounts : {&pad->op.before, &pad->op.after}) {
    const auto adds = [](const Dim& amount) { return always_at_most(0, amount); };
    if (amounts->front() != 0 || amounts->back() != 0 || !std::ranges::all_of(*amounts, adds)) {
      return std::nullopt;
    }
  }
  Conv conv = *s.op<Conv>();
  for (int64_t axis = 0; axis < conv.window.rank(); ++axis) {
    conv.window.pads_before[axis] = conv.window.pads_before[axis] + pad->op.before[axis + 1];
  }
  return s.add(conv, {pad->input(0), s.operand(1)});
}

// conv(x) whose filter spans the last spatial axis => conv(x with that axis in its channels), which
// may then suit Winograd's convolution
Replacement fold_whole_axis(Site& s) {
  if (!is_bare(s.op<Conv>())) return std::nullopt;
  Conv conv = *s.op<Conv>();
  Window& window = conv.window;
  const int64_t taps = window.kernel.back();
  if (conv.groups != 1 || window.rank() == 1 || taps == 1 || window.output.back() != 1 ||
      window.dilations.back() != 1 || window.pads_before.back() != 0 ||
      s.shape(s.operand(0)).end()[-2] != taps) {
    return std::nullopt;
  }
  const auto folded = [&](ValueId x, int64_t after) {
    Shape shape = s.shape(x);
    const auto channels = shape.end() - after - 1;
    *channels = *channels * std::exchange(channels[-1], 1);
    return s.reshape(x, shape);
  };
  window.kernel.back() = window.strides.back() = 1;
  return s.add(conv, {folded(s.operand(0), 0), folded(s.operand(1), 1)});
}

// conv(x) whose small groups have m times as many filters as channels => depthwise conv(x with each
// group m times), as the filters of one group would leave most of a vector empty
Replacement repeat_channels(Site& s) {
  const Conv* conv = s.op<Conv>();
  if (conv == nullptr || conv->encoding != Encoding::Plain || conv->groups == 1)
    return std::nullopt;
  Values inputs = s.node().inputs;
  const int64_t size = s.shape(inputs[1]).end()[-2].known().value_or(0);
  const int64_t filters = s.shape(inputs[1]).back().known().value_or(0);
  const int64_t per_group = filters / conv->groups;
  if (size == 0 || per_group <= size || per_group > kPanelWidth / 2 || per_group % size != 0) {
    return std::nullopt;
  }
  Conv depthwise = *conv;
  depthwise.groups = filters / size;
  if (!depthwise.is_depthwise(filters, filters)) return std::nullopt;
  Shape shape = s.shape(inputs[0]);
  shape.back() = filters;
  const Dim count = element_count(std::span(shape).first(shape.size() - 1)) * conv->groups;
  inputs[0] = s.reshape(
      s.expand(s.reshape(inputs[0], {count, 1, size}), {count, per_group / size, size}), shape);
  return s.add(depthwise, inputs);
}

}  // namespace ingot::rules
