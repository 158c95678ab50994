// Products whose weights are scaled when compiling (see ScaledLayout), and each row of whose left
// operand is scaled when running.
//
// Both kinds allow Winograd's inner product, for CPUs whose adders are idle while they multiply:
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms add up to one number for each row and one for each column, so a pair costs one
// multiplication. Pairing two of every three steps along k keeps both kinds of pipe full, at one
// and a half times the rate of multiply-adds alone.
//
// Balanced: in floats, that is as accurate as the ordinary product only while a and b have about
// one size. The scales that see to this are powers of two, which round nothing.
//
// Int16: a block of a row or of a column is scaled to a Euclidean norm of at most 46,000, so that
// by Cauchy and Schwarz the dot product of two fits 32 bits. No number passes 16,383, so that the
// sum of two fits 16 bits, and pairs give the very same result as the ordinary product.
#pragma once

#include <cstdint>

#include "cpu/gemm.h"

namespace ingot::cpu {

struct RowsToScale {
  const float* from = nullptr;
  int64_t from_stride = 0;
  int64_t rows = 0;
  int64_t count = 0;  // of each row's elements
  int64_t words = 0;  // that zeros make them up to
  const float* factors = nullptr;
  float* to = nullptr;  // written in whole vectors; may be `from`
  int64_t to_stride = 0;
  RowScale* scales = nullptr;
};

struct ScalingFunctions {
  void (*rows)(const RowsToScale&);
  // Makes one block of the scaled `weights` from the first `count` rows of panels that lie
  // `from_stride` apart. Balanced weights are made in place. Returns false, and spoils them, if
  // they are not finite or are sparse: then a large input could swamp the results of small ones.
  bool (*weights)(const float* from, int64_t from_stride, int64_t count, float* weights,
                  const ScaledLayout& layout, int64_t block);
  ProductFunction multiply;
};

// Rounds `count` rows of whole panels to one block of Int16 weights, with no factors. That is quick
// enough for each run.
using RoundingFunction = void (*)(const Block& from, int64_t count, int64_t columns, float* weights,
                                  const ScaledLayout& layout);
RoundingFunction column_rounding_function();

ScalingFunctions balance_functions();
ScalingFunctions int16_functions();
// For numbers that are whole and small, and stay as they are. Rows come as 16-bit integers.
ScalingFunctions exact_functions();
inline ScalingFunctions scaling_functions(Scaling scaling) {
  return scaling == Scaling::Int16 ? int16_functions() : balance_functions();
}

// Copies `count` elements from `skip` past each pointer to a row of `to`.
using GatherFunction = void (*)(const float* const* from, int64_t skip, int64_t rows, int64_t count,
                                float* to, int64_t to_stride);
GatherFunction gather_function();

}  // namespace ingot::cpu
