// The inner loops of Reduce and Pool for any dtype: SIMD for F32 and maxima of U8, and else plain.
#pragma once

#include <algorithm>

#include "cpu/combine.h"
#include "cpu/simd/reduce.h"

namespace ingot::cpu {

template <Reduce::Kind kKind, class T>
struct PlainReducers {
  static T divided(T total, int64_t divisor) {
    if (kKind != Reduce::Kind::Sum || divisor == 1) return total;
    if (std::is_integral_v<T> && divisor == 0) return 0;
    return static_cast<T>(total / divisor);
  }

  static void along(const T* x, const Strip& strip, int64_t divisor, T* y) {
    for (int64_t i = 0; i < strip.count; ++i, x += strip.x_step) {
      T total = identity<kKind, T>();
      for (int64_t c = 0; c < strip.width; ++c) total = combine<kKind>(total, x[c]);
      y[i] = divided(total, divisor);
    }
  }

  static void across(const T* x, const Taps& taps, const Strip& strip, int64_t divisor, T* y) {
    const int64_t width = strip.width;
    for (int64_t i = 0; i < strip.count; ++i, x += strip.x_step, y += strip.y_step) {
      std::fill_n(y, width, identity<kKind, T>());
      taps.for_each([&](int64_t tap) {
        for (int64_t c = 0; c < width; ++c) y[c] = combine<kKind>(y[c], x[tap + c]);
      });
      for (int64_t c = 0; c < width; ++c) y[c] = divided(y[c], divisor);
    }
  }
};

template <class T>
Reducers<T> reducers(Reduce::Kind kind) {
  if constexpr (std::is_same_v<T, float>) {
    return simd_reducers(kind);
  } else {
    Reducers<T> loops = visit_kind(kind, []<Reduce::Kind kKind>() {
      return Reducers<T>{PlainReducers<kKind, T>::along, PlainReducers<kKind, T>::across};
    });
    if constexpr (std::is_same_v<T, uint8_t>) {
      if (kind == Reduce::Kind::Max) loops.across = largest_bytes_function();
    }
    return loops;
  }
}

}  // namespace ingot::cpu
