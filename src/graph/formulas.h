// What each Fn computes. The CPU's plain loops include this, and generated GPU kernels embed its
// text, so it uses only as much of the standard library as cuda/device/prelude.cuh supplies.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "graph/program.h"

namespace ingot::formulas {

template <class T>
constexpr T kSqrt2 = 1.4142135623730951;
template <class T>
constexpr T kSqrt8OverPi = 1.5957691216057308;

template <class T>
T maximum(T a, T b) {
  return a < b || b != b ? b : a;  // NOLINT(misc-redundant-expression): true for NaN
}
template <class T>
T minimum(T a, T b) {
  return a > b || b != b ? b : a;  // NOLINT(misc-redundant-expression)
}

template <class T>
T hard_sigmoid(T x, T alpha, T beta) {
  return minimum<T>(maximum<T>((x * alpha) + beta, 0), 1);
}

// Not inlined, or the compiler would call it before it knows that it must.
[[gnu::noinline]] inline double rest_of(double x, double y) { return std::fmod(x, y); }

// Many times quicker than fmod. In doubles, a whole quotient this small and its product are exact.
inline float rest_of(float x, float y) {
  const double quotient = double{x} / y;
  if (!std::isfinite(y) || !std::isless(std::abs(quotient), 0x1p24)) {
    return static_cast<float>(rest_of(double{x}, double{y}));
  }
  return std::copysign(static_cast<float>(x - (static_cast<int32_t>(quotient) * double{y})), x);
}

template <Fn kFn, std::floating_point T>
T compute(T x, T y, T z) {
  switch (kFn) {
    case Fn::Neg: return -x;
    case Fn::Abs: return std::abs(x);
    case Fn::Sign: return x == 0 || std::isnan(x) ? x : std::copysign(T{1}, x);
    case Fn::Add: return x + y;
    case Fn::Sub: return x - y;
    case Fn::Mul: return x * y;
    case Fn::Div: return x / y;
    case Fn::Mod: {
      const T rest = rest_of(x, y);
      return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
    }
    case Fn::Rem: return rest_of(x, y);
    case Fn::Pow: return std::pow(x, y);
    case Fn::PRelu: return x < 0 ? x * y : x;
    case Fn::Floor: return std::floor(x);
    case Fn::Ceil: return std::ceil(x);
    case Fn::Round: return std::nearbyint(x);
    case Fn::Sqrt: return std::sqrt(x);
    case Fn::Exp: return std::exp(x);
    case Fn::Log: return std::log(x);
    case Fn::Erf: return std::erf(x);
    case Fn::Tanh: return std::tanh(x);
    case Fn::Sigmoid: return 1 / (1 + std::exp(-x));
    case Fn::Softplus: return maximum<T>(x, 0) + std::log1p(std::exp(-std::abs(x)));
    case Fn::Sin: return std::sin(x);
    case Fn::Cos: return std::cos(x);
    case Fn::Tan: return std::tan(x);
    case Fn::Asin: return std::asin(x);
    case Fn::Acos: return std::acos(x);
    case Fn::Atan: return std::atan(x);
    case Fn::Sinh: return std::sinh(x);
    case Fn::Cosh: return std::cosh(x);
    case Fn::Asinh: return std::asinh(x);
    case Fn::Acosh: return std::acosh(x);
    case Fn::Atanh: return std::atanh(x);
    case Fn::Gelu: return maximum<T>(x, -40) * std::erfc(-x / kSqrt2<T>) / 2;  // 0 at -infinity
    case Fn::GeluTanh:
      return x / (1 + std::exp(-kSqrt8OverPi<T> * (x + (T(0.044715) * x * x * x))));
    case Fn::Silu: return x / (1 + std::exp(-x));
    case Fn::HardSwish: return x * hard_sigmoid<T>(x, T{1} / 6, 0.5);
    case Fn::HardSigmoid: return hard_sigmoid(x, y, z);
    default: return (x * y) + z;
  }
}

template <class T>
T power(T base, T exponent) {
  if (exponent < 0) return base == 1 || base == T(-1) ? (exponent % 2 != 0 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t square = base, rest = exponent; rest != 0; square *= square, rest /= 2) {
    if (rest % 2 != 0) result *= square;
  }
  return result;
}

// The divisor is neither 0 nor -1. Vectors divide only floats, which is exact in one wide enough.
template <class T>
T quotient(T x, T y) {
  using Wide =
      std::conditional_t<sizeof(T) == 8, T, std::conditional_t<sizeof(T) == 4, double, float>>;
  return static_cast<T>(static_cast<Wide>(x) / static_cast<Wide>(y));
}

template <Fn kFn, std::integral T>
T compute(T x, T y, T /*z*/) {
  // Unsigned, so that overflow wraps.
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const Bits a = x;
  const Bits b = y;
  const bool is_trap = y == 0 || (std::is_signed_v<T> && y == T(-1));  // -1 can overflow
  const T divisor = is_trap ? 1 : y;
  switch (kFn) {
    case Fn::Neg: return -a;
    case Fn::Abs: return x < 0 ? -a : a;
    case Fn::Sign: return static_cast<int>(x > 0) - static_cast<int>(x < 0);
    case Fn::Add: return a + b;
    case Fn::Sub: return a - b;
    case Fn::Mul: return a * b;
    case Fn::Div: return quotient(x, divisor) * (is_trap ? b : 1);
    case Fn::Mod:
    case Fn::Rem: {
      const T rest = x - (quotient(x, divisor) * divisor);
      return kFn == Fn::Mod && rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
    }
    case Fn::Pow: return power(x, y);
    case Fn::PRelu: return x < 0 ? a * b : a;
    case Fn::Not: return ~a;
    case Fn::And: return a & b;
    case Fn::Or: return a | b;
    case Fn::Xor: return a ^ b;
    case Fn::ShiftLeft: return b < sizeof(T) * 8 ? a << b : 0;
    default: return b < sizeof(T) * 8 ? x >> b : 0;
  }
}

template <Fn kFn, class T>
auto evaluate(T x, T y, T z) {
  if constexpr (kFn == Fn::Equal)
    return x == y;
  else if constexpr (kFn == Fn::Less)
    return x < y;
  else if constexpr (kFn == Fn::LessEqual)
    return x <= y;
  else if constexpr (kFn == Fn::IsNan)
    return std::isnan(x);
  else if constexpr (kFn == Fn::Min)
    return minimum(x, y);
  else if constexpr (kFn == Fn::Max)
    return maximum(x, y);
  else if constexpr (kFn == Fn::Clip)
    return minimum(maximum(x, y), z);
  else
    return compute<kFn>(x, y, z);
}

}  // namespace ingot::formulas
