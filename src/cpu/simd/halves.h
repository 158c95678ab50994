// Panels of weights in F16 or BF16. They give the very results that panels of F32 would.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "cpu/gemm.h"

namespace ingot::cpu {

struct HalfFunctions {
  // Writes a matrix of dense rows as panels. False if that would change a weight, or one is not
  // finite.
  bool (*narrow)(const Block& matrix, int64_t depth, int64_t columns, std::byte* panels);
  // Rows of one panel, to F32.
  void (*widen)(const float* from, int64_t rows, float* to);
  // For a few dense rows. It reads halves where a Product has b.
  ProductFunction multiply;
};

HalfFunctions half_functions(DType dtype);

}  // namespace ingot::cpu
