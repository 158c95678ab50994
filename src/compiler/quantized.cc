// Finds the integer products in a model that spells them as floats between QuantizeLinear and
// DequantizeLinear.
#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/rules.h"
#include "graph/integer_products.h"
#include "graph/ops/map.h"
#include "graph/ops/products.h"
#include "graph/ops/views.h"

namespace ingot::rules {
namespace {

// (bytes - zero) * scale
struct Dequantized {
  ValueId bytes{};
  double zero = 0;
  double scale = 1;
};

// What is left of `value` without that function of it and a number, which `number` then gets.
ValueId without(const Site& s, ValueId value, Fn fn, double& number) {
  const auto found = s.with_number(value, fn);
  if (!found || s.shape(found->first) != s.shape(value)) return value;
  number = found->second;
  return found->first;
}

std::optional<Dequantized> dequantized(const Site& s, ValueId value) {
  Dequantized parts;
  const ValueId real = without(s, without(s, value, Fn::Mul, parts.scale), Fn::Sub, parts.zero);
  const Values* cast = s.dtype(value) == DType::F32 ? s.arguments(real, Fn::Cast) : nullptr;
  if (cast == nullptr) return std::nullopt;
  parts.bytes = cast->front();
  const DType dtype = s.dtype(parts.bytes);
  const double zero = parts.zero + (dtype == DType::I8 ? 128 : 0);
  const bool fits = zero >= 0 && zero <= 255 && zero == std::trunc(zero);
  if ((dtype != DType::U8 && dtype != DType::I8) || !fits || !std::isfinite(parts.scale)) {
    return std::nullopt;
  }
  return parts;
}

// The same with views after it, which move to the bytes.
std::optional<Dequantized> viewed(Site& s, ValueId value, int most_views = 4) {
  if (!s.producer<Reshape>(value) && !s.producer<Transpose>(value)) return dequantized(s, value);
  const Node view = *s.graph().producer(value);
  auto parts = most_views == 0 ? std::nullopt : viewed(s, view.inputs[0], most_views - 1);
  if (parts) parts->bytes = s.add(view.op, {parts->bytes});
  return parts;
}

// The range of some weights and zero, and the least size that is not zero.
struct Extent {
  // Bits are in the order of sizes, and a compiler can put their extremes on vectors.
  explicit Extent(std::span<const float> weights) {
    constexpr int32_t kSign = INT32_MIN;
    int32_t positive = 0;
    int32_t negative = 0;
    uint32_t below_least = UINT32_MAX;
    for (const float w : weights) {
      const auto bits = std::bit_cast<int32_t>(w);
      positive = std::max(positive, bits);
      negative = std::max(negative, bits ^ kSign);
      below_least = std::min(below_least, static_cast<uint32_t>(bits & ~kSign) - 1);
    }
    low = -std::bit_cast<float>(negative);
    high = std::bit_cast<float>(positive);
    least = below_least == UINT32_MAX ? 1 : std::bit_cast<float>(below_least + 1);
  }

  float low;
  float high;
  float least;
};

// Writes each weight over `step`, plus `zero`. False unless all are whole to within a few
// roundings.
bool write_multiples(std::span<const float> weights, float step, int32_t zero, int8_t* bytes) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves a whole number in the low bits
  int misses = 0;
  for (const float w : weights) {
    const float multiple = w / step;
    const float rounded = multiple + kRounder;
    misses |= std::abs(multiple - (rounded - kRounder)) <= 5e-7F * std::abs(multiple) ? 0 : 1;
    *bytes++ = static_cast<int8_t>(std::bit_cast<uint32_t>(rounded) + zero);
  }
  return misses == 0;
}

// Weights arrive as floats, folded with whatever followed their DequantizeLinear. This finds the
// step of which they are all multiples, and the multiples.
bool find_steps(std::span<const float> weights, std::span<int8_t> bytes, int32_t& zero,
                float& step) {
  constexpr size_t kSample = 32;  // which rules out most wrong steps
  const auto [low, high, least] = Extent(weights);
  const double span = static_cast<double>(high) - low;
  for (int parts = 1; parts <= 255 && span * parts / least < 255.5; ++parts) {
    step = least / static_cast<float>(parts);
    const auto lowest = static_cast<int32_t>(std::lrint(low / step));
    const auto highest = static_cast<int32_t>(std::lrint(high / step));
    zero = lowest < -128 ? -128 - lowest : std::min(127 - highest, 0);
    if (write_multiples(weights.first(std::min(kSample, weights.size())), step, zero,
                        bytes.data()) &&
        write_multiples(weights, step, zero, bytes.data())) {
      return true;
    }
  }
  return false;
}

struct QuantizedWeights {
  Quantised values;
  ValueId steps{};
};

std::optional<QuantizedWeights> as_bytes(Site& s, ValueId weights) {
  constexpr int64_t kMostDepth = 32768;  // so many products of differences of bytes fit 32 bits
  const Ints dims = s.known(weights)->dims();
  const int64_t columns = dims.back();
  const int64_t depth = s.known(weights)->size() / columns;
  const Tensor* known = s.known(s.transpose(s.reshape(weights, {depth, columns}), {1, 0}));
  if (known == nullptr || depth > kMostDepth) return std::nullopt;
  Tensor bytes(DType::I8, {columns, depth});
  Tensor zeros(DType::I32, {columns});
  Tensor steps(DType::F32, {columns});
  for (int64_t n = 0; n < columns; ++n) {
    if (!find_steps(known->values<float>().subspan(n * depth, depth),
                    bytes.mutable_values<int8_t>().subspan(n * depth, depth),
                    zeros.mutable_values<int32_t>()[n], steps.mutable_values<float>()[n])) {
      return std::nullopt;
    }
  }
  return QuantizedWeights{
      {s.reshape(s.transpose(s.constant(bytes), {1, 0}), to_shape(dims)), s.constant(zeros)},
      s.constant(steps)};
}

}  // namespace

// (int8(round(x) + a) - b) * s => (uint8(round(x) + a + 128) - (b + 128)) * s
Replacement make_bytes_unsigned(Site& s) {
  const auto parts = s.arguments(s.result(), Fn::Mul) ? dequantized(s, s.result()) : std::nullopt;
  const Values* cast = parts ? s.arguments(parts->bytes, Fn::Cast) : nullptr;
  if (cast == nullptr || s.dtype(parts->bytes) != DType::I8) return std::nullopt;
  double zero = 0;
  const ValueId whole = without(s, cast->front(), Fn::Add, zero);
  if (s.arguments(whole, Fn::Round) == nullptr || zero != std::trunc(zero)) return std::nullopt;
  const auto with = [&](Fn fn, ValueId x, double number) {
    return fn != Fn::Mul && number == 0 ? x : s.map(fn, {x, s.scalar(s.dtype(x), number)});
  };
  const ValueId real = s.cast(s.cast(with(Fn::Add, whole, zero + 128), DType::U8), DType::F32);
  return with(Fn::Mul, with(Fn::Sub, real, parts->zero + 128), parts->scale);
}

// round(((a - p) * s + (b - q) * t) / u) => round(b * (t / u) + (a * (s / u) + c))
Replacement add_quantized(Site& s) {
  const Values* rounded = s.arguments(s.result(), Fn::Round);
  double unit = 1;
  const Values* terms =
      rounded ? s.arguments(without(s, rounded->front(), Fn::Div, unit), Fn::Add) : nullptr;
  auto a = terms ? dequantized(s, terms->front()) : std::nullopt;
  auto b = a ? dequantized(s, terms->back()) : std::nullopt;
  if (!b || !std::isnormal(static_cast<float>(a->scale / unit)) ||
      !std::isnormal(static_cast<float>(b->scale / unit))) {
    return std::nullopt;
  }
  // The one made last is the one whose kernel can take this on.
  if (a->bytes < b->bytes) std::swap(a, b);
  // One Map, so that the other's kernel does not take on its part and store floats.
  constexpr DType kF32 = DType::F32;
  const Program sum{5,
                    {{Fn::Cast, kF32, {0}},
                     {Fn::MulAdd, kF32, {5, 1, 2}},
                     {Fn::Cast, kF32, {3}},
                     {Fn::MulAdd, kF32, {7, 4, 6}}}};
  const double shift = -((a->zero * a->scale) + (b->zero * b->scale));
  const auto in_units = [&](double value) { return s.scalar(kF32, value / unit); };
  return s.map(Fn::Round, {s.add(Map{sum}, {a->bytes, in_units(a->scale), in_units(shift), b->bytes,
                                            in_units(b->scale)})});
}

// ((x - p) * s) (w * t) => float((x - p) w) * (s * t), for bytes x and w
Replacement multiply_quantized(Site& s) {
  const Conv* conv = s.op<Conv>();
  if (!is_bare(conv) && !is_bare(s.op<MatMul>())) return std::nullopt;
  const Tensor* known = s.known(s.operand(1));
  if (known == nullptr || known->size() == 0) return std::nullopt;
  const int64_t channels = known->dims().end()[-2];
  const int64_t columns = known->dims().back();
  // A word of a panel holds four channels, which groups of one or two would mostly waste.
  if (conv != nullptr
          ? conv->groups > 1 && (channels < kBytesPerWord || columns / conv->groups <= 8)
          : known->size() != channels * columns) {
    return std::nullopt;
  }
  const std::optional<Dequantized> x = viewed(s, s.operand(0));
  const std::optional<QuantizedWeights> w = x ? as_bytes(s, s.operand(1)) : std::nullopt;
  if (!w) return std::nullopt;

  const Shape shape = s.shape(s.result());
  const ValueId zero = s.scalar(DType::I32, x->zero);
  const Shape rows{1, element_count(std::span(shape).first(shape.size() - 1)), channels};
  const ValueId sums =
      conv != nullptr
          ? convolve_bytes(s, conv->window, conv->groups, {x->bytes, zero}, w->values)
          : multiply_bytes(s, {s.reshape(x->bytes, rows), zero},
                           {s.reshape(w->values.values, {1, channels, columns}), w->values.zero});
  const ValueId gains = s.map(Fn::Mul, {w->steps, s.scalar(DType::F32, x->scale)});
  return s.reshape(s.map(Fn::Mul, {s.cast(sums, DType::F32), gains}), shape);
}

}  // namespace ingot::rules
