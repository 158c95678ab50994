#pragma once

#include <cstdint>

namespace ingot::cpu {

// Rows of a, whole panels of b and the matching block of c, laid out as IntegerMatMul has them.
struct IntegerProduct {
  const uint8_t* a = nullptr;
  const int8_t* b = nullptr;
  int32_t* c = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t groups = 0;  // a quarter of the inner size
  int64_t c_stride = 0;
};

using IntegerMultiplier = void (*)(const IntegerProduct&);
IntegerMultiplier integer_multiplier();

}  // namespace ingot::cpu
