// The inner loops of Reduce and Pool.
#pragma once

#include <array>
#include <cstdint>

#include "graph/ops/reduce.h"

namespace ingot::cpu {

// Positions on a grid of up to three axes, as offsets from the first.
struct Taps {
  std::array<int64_t, 3> counts{1, 1, 1};
  std::array<int64_t, 3> steps{};

  template <class Visit>
  [[gnu::always_inline]] void for_each(const Visit& visit) const {
    for (int64_t i = 0; i < counts[0]; ++i) {
      for (int64_t j = 0; j < counts[1]; ++j) {
        const int64_t row = (i * steps[0]) + (j * steps[1]);
        for (int64_t k = 0; k < counts[2]; ++k) visit(row + (k * steps[2]));
      }
    }
  }
};

// `count` results of `width` neighbouring elements each.
struct Strip {
  int64_t count = 1;
  int64_t width = 1;
  int64_t x_step = 0;
  int64_t y_step = 0;
};

template <class T>
struct Reducers {
  // y[i] is the reduction of the `width` elements at x[i * x_step], over `divisor`.
  void (*along)(const T* x, const Strip& strip, int64_t divisor, T* y);
  // y[i * y_step + c] is the reduction of x[i * x_step + c + tap] over the taps, over `divisor`.
  void (*across)(const T* x, const Taps& taps, const Strip& strip, int64_t divisor, T* y);
};

Reducers<float> simd_reducers(Reduce::Kind kind);
decltype(Reducers<uint8_t>::across) largest_bytes_function();

}  // namespace ingot::cpu
