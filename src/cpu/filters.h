// The weight that an interpolation gives to an element at some distance.
#pragma once

#include <algorithm>
#include <cmath>

namespace ingot::cpu {

inline float linear_weight(float distance) { return std::max(0.0F, 1 - std::abs(distance)); }

// Keys' cubic convolution, whose slope at distance 1 is `a`.
inline float cubic_weight(float distance, float a) {
  const float x = std::abs(distance);
  if (x <= 1) return ((((a + 2) * x) - (a + 3)) * x * x) + 1;
  return x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
}

}  // namespace ingot::cpu
