// The scalar arithmetic of reductions. Integers wrap, and NaN propagates.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "graph/ops/reduce.h"

namespace ingot::cpu {

template <class T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

template <Reduce::Kind kKind, class T>
T combine(T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (kKind == Reduce::Kind::Min) {
    return b < a || is_nan(b) ? b : a;
  } else if constexpr (kKind == Reduce::Kind::Max) {
    return b > a || is_nan(b) ? b : a;
  } else if constexpr (kKind == Reduce::Kind::Product) {
    return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  } else {
    return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  }
}

// What no elements reduce to.
template <Reduce::Kind kKind, class T>
constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if constexpr (kKind == Reduce::Kind::Min) {
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  } else if constexpr (kKind == Reduce::Kind::Max) {
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  } else {
    return static_cast<T>(kKind == Reduce::Kind::Product);
  }
}

// Calls `body.operator()<kKind>()`. A Mean combines as a Sum.
template <class Body>
decltype(auto) visit_kind(Reduce::Kind kind, const Body& body) {
  switch (kind) {
    case Reduce::Kind::Product: return body.template operator()<Reduce::Kind::Product>();
    case Reduce::Kind::Min: return body.template operator()<Reduce::Kind::Min>();
    case Reduce::Kind::Max: return body.template operator()<Reduce::Kind::Max>();
    default: return body.template operator()<Reduce::Kind::Sum>();
  }
}

}  // namespace ingot::cpu
