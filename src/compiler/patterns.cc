// Finds activations and norms that an exporter has spelled out.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "compiler/rules.h"
#include "graph/ops/reduce.h"
#include "graph/ops/rows.h"

namespace ingot::rules {
namespace {

// Within the rounding of a constant to float32, once or twice.
bool is_about(std::optional<double> value, double expected) {
  return value && std::abs(*value - expected) <= 3e-7 * std::abs(expected);
}

// A number times some values, however the multiplications are grouped.
struct Factors {
  Factors(const Site& s, ValueId product) { collect(s, product, 0); }

  bool are(double expected, const Values& others) const {
    return is_about(coefficient, expected) && values == others;
  }

  double coefficient = 1;
  Values values;

 private:
  void collect(const Site& s, ValueId value, int depth) {
    constexpr int kMostDepth = 4;
    const bool opens = depth == 0 || (depth < kMostDepth && s.is_private(value));
    if (const std::optional<double> number = s.number(value)) {
      coefficient *= *number;
    } else if (const Values* args = opens ? s.arguments(value, Fn::Mul) : nullptr) {
      for (const ValueId arg : *args) collect(s, arg, depth + 1);
    } else if (const auto quotient = opens ? s.with_number(value, Fn::Div) : std::nullopt) {
      coefficient /= quotient->second;
      collect(s, quotient->first, depth + 1);
    } else {
      values.push_back(value);
    }
  }
};

// u, if the value is 1 + fn(u).
std::optional<ValueId> inside_one_plus(const Site& s, ValueId value, Fn fn) {
  const auto sum = s.with_number(value, Fn::Add);
  const Values* args = sum && sum->second == 1 ? s.arguments(sum->first, fn) : nullptr;
  return args != nullptr ? std::optional(args->front()) : std::nullopt;
}

// The coefficients, from the constant on, if sums and products of x and numbers make the value.
using Cubic = std::array<double, 4>;
std::optional<Cubic> as_cubic(const Site& s, ValueId value, ValueId x, int most_depth = 6) {
  if (value == x) return Cubic{0, 1};
  if (const std::optional<double> number = s.number(value)) return Cubic{*number};
  const Values* terms = s.arguments(value, Fn::Add);
  const Values* args = terms != nullptr ? terms : s.arguments(value, Fn::Mul);
  if (args == nullptr || most_depth == 0) return std::nullopt;
  const std::optional<Cubic> a = as_cubic(s, args->front(), x, most_depth - 1);
  const std::optional<Cubic> b = a ? as_cubic(s, args->back(), x, most_depth - 1) : std::nullopt;
  if (!b) return std::nullopt;
  Cubic result{};
  for (size_t i = 0; i < result.size(); ++i) {
    if (terms != nullptr) result[i] = (*a)[i] + (*b)[i];
    for (size_t j = 0; terms == nullptr && j < result.size(); ++j) {
      const double product = (*a)[i] * (*b)[j];
      if (product == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += product;
    }
  }
  return result;
}

// sqrt(2 / pi) * (x + 0.044715 x^3), however it is factored
bool is_gelu_cubic(const Site& s, ValueId value, ValueId x) {
  const double root = std::sqrt(2 / std::numbers::pi);
  const std::optional<Cubic> cubic = as_cubic(s, value, x);
  return cubic && std::ranges::equal(*cubic, Cubic{0, root, 0, root * 0.044715}, is_about);
}

// The activation that coefficient * x * gate is.
std::optional<Fn> activation_of(const Site& s, double coefficient, ValueId x, ValueId gate) {
  if (coefficient == 1) {
    const Values* args = s.arguments(gate, Fn::Sigmoid);
    if (args != nullptr && args->front() == x) return Fn::Silu;
    args = s.arguments(gate, Fn::HardSigmoid);
    if (args != nullptr && args->front() == x && is_about(s.number((*args)[1]), 1. / 6) &&
        s.number((*args)[2]) == 0.5) {
      return Fn::HardSwish;
    }
  } else if (coefficient == 0.5) {
    const std::optional<ValueId> scaled = inside_one_plus(s, gate, Fn::Erf);
    if (scaled && Factors(s, *scaled).are(1 / std::numbers::sqrt2, {x})) return Fn::Gelu;
    const std::optional<ValueId> cubic = inside_one_plus(s, gate, Fn::Tanh);
    if (cubic && is_gelu_cubic(s, *cubic, x)) return Fn::GeluTanh;
  } else if (const Values* args = s.arguments(gate, Fn::Clip);
             args && is_about(coefficient, 1. / 6)) {
    if (s.with_number((*args)[0], Fn::Add) == std::pair(x, 3.) && s.number((*args)[1]) == 0. &&
        s.number((*args)[2]) == 6.) {
      return Fn::HardSwish;
    }
  }
  return std::nullopt;
}

// x, if the value is the mean of each row of x.
std::optional<ValueId> inside_row_mean(const Site& s, ValueId value) {
  const auto mean = s.producer<Reduce>(value);
  if (!mean || mean->op.kind != Reduce::Kind::Mean || mean->op.axes != Ints{s.rank(value) - 1}) {
    return std::nullopt;
  }
  return mean->input(0);
}

// epsilon, if the value is sqrt(mean(x * x) + epsilon).
std::optional<double> epsilon_of(const Site& s, ValueId root, ValueId x) {
  const Values* inside = s.arguments(root, Fn::Sqrt);
  const auto sum = inside != nullptr ? s.with_number(inside->front(), Fn::Add) : std::nullopt;
  const std::optional<ValueId> squares = sum ? inside_row_mean(s, sum->first) : std::nullopt;
  const Values* factors = squares ? s.arguments(*squares, Fn::Mul) : nullptr;
  return factors != nullptr && *factors == Values{x, x} ? std::optional(sum->second) : std::nullopt;
}

}  // namespace

// x * sigmoid(x) => silu(x), and likewise for hard swish and the two forms of GELU
Replacement find_activation(Site& s) {
  if (!s.arguments(s.result(), Fn::Mul) && !s.arguments(s.result(), Fn::Div)) return std::nullopt;
  const Factors product(s, s.result());
  for (int i = 0; product.values.size() == 2 && i < 2; ++i) {
    const ValueId x = product.values[i];
    if (const auto fn = activation_of(s, product.coefficient, x, product.values[1 - i])) {
      return s.map(*fn, {x});
    }
  }
  return std::nullopt;
}

// d / sqrt(mean(d * d) + epsilon) => normalize(d), or centred normalize(x) if d is x - mean(x)
Replacement find_normalize(Site& s) {
  if (s.dtype(s.result()) != DType::F32) return std::nullopt;
  ValueId x{};
  std::optional<double> epsilon;
  if (const Values* quotient = s.arguments(s.result(), Fn::Div)) {
    epsilon = epsilon_of(s, (*quotient)[1], x = (*quotient)[0]);
  } else if (const Values* factors = s.arguments(s.result(), Fn::Mul)) {
    for (int i = 0; i < 2 && !epsilon; ++i) {
      const Values* inverse = s.arguments((*factors)[1 - i], Fn::Div);
      if (inverse == nullptr || s.number(inverse->front()) != 1.) continue;
      epsilon = epsilon_of(s, inverse->back(), x = (*factors)[i]);
    }
  }
  if (!epsilon) return std::nullopt;
  const Values* difference = s.arguments(x, Fn::Sub);
  const bool centred =
      difference != nullptr && inside_row_mean(s, difference->back()) == difference->front();
  return s.add(Normalize{static_cast<float>(*epsilon), centred},
               {centred ? difference->front() : x});
}

}  // namespace ingot::rules
