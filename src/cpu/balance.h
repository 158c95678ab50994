// Winograd's inner product, for CPUs whose adders are idle while they multiply:
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms add up to one number for each row and one for each column, so a pair costs one
// multiplication. Pairing two of every three steps along k keeps both kinds of pipe full, at one
// and a half times the rate of multiply-adds alone.
//
// It is as accurate as the ordinary product only while a and b have about one size. So the weights
// are balanced when compiling (see BalancedLayout), and each row of the left operand when running.
// All scales are powers of two, which round nothing.
#pragma once

#include <cstdint>

#include "cpu/gemm.h"

namespace ingot::cpu {

struct RowsToBalance {
  const float* from = nullptr;
  int64_t from_stride = 0;
  int64_t rows = 0;
  int64_t count = 0;  // of each row's elements
  int64_t depth = 0;  // that zeros make them up to
  const float* factors = nullptr;
  float* to = nullptr;  // written in whole vectors; may be `from`
  int64_t to_stride = 0;
  RowScale* scales = nullptr;
};

struct BalanceFunctions {
  void (*rows)(const RowsToBalance&);
  // Copies `count` elements from `skip` past each pointer to a row of `to`.
  void (*gather)(const float* const* from, int64_t skip, int64_t rows, int64_t count, float* to,
                 int64_t to_stride);
  // Balances one block of weights in place, given its rows of the panels. Returns false, and spoils
  // them, if they are sparse or not finite: then a large input could swamp the results of small
  // ones.
  bool (*weights)(float* weights, const BalancedLayout& layout, int64_t block);
};

BalanceFunctions balance_functions();

}  // namespace ingot::cpu
