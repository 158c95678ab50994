// Finishes a tile of results that is in registers, and stores it.
#if defined(INGOT_CPU_SIMD_FINISH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_FINISH_INL_H
#undef INGOT_CPU_SIMD_FINISH_INL_H
#else
#define INGOT_CPU_SIMD_FINISH_INL_H
#endif

#include "cpu/gemm.h"
#include "cpu/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// The whole number from `low` to `high` that is nearest to x, times `step`. NaN counts as `low`.
HWY_INLINE Vector in_steps(Vector x, Vector low, Vector high, Vector step) {
  const Vector whole = hn::Round(at_most(hn::IfThenElse(hn::Gt(x, low), x, low), high));
  return hn::MulAdd(whole, step, splat(0));  // as no byte stands for -0
}

// Makes floats of a tile of I32 sums, times the gains.
template <int kRows, int kVectors>
HWY_INLINE void convert_tile(Vector (&tile)[kRows][kVectors], const Finish& finish, int64_t column,
                             int64_t last_lanes) {
  unrolled<kVectors>([&](int v) INLINED {
    const int64_t lanes = v == kVectors - 1 ? last_lanes : kLanes;
    const Vector gain = finish.gain == nullptr ? splat(1)
                        : finish.gain_stride == 0
                            ? splat(*finish.gain)
                            : load(finish.gain + column + (v * kLanes), lanes);
    unrolled<kRows>(
        [&](int r) INLINED { tile[r][v] = hn::ConvertTo(Floats(), as_words(tile[r][v])) * gain; });
  });
}

// The tile starts at `row` and `column` of what `finish` and `to` describe. Only its first `rows`
// rows count, and only `last_lanes` lanes of the last vector in each.
template <bool kIsOfBytes = false, int kRows, int kVectors>
HWY_INLINE void finish_tile(Vector (&tile)[kRows][kVectors], const Finish& finish, int64_t row,
                            int64_t column, float* to, int64_t to_stride, int64_t rows,
                            int64_t last_lanes) {
  const auto lanes = [&](int v) { return v == kVectors - 1 ? last_lanes : kLanes; };
  if (finish.bias != nullptr) {
    unrolled<kVectors>([&](int v) INLINED {
      const Vector bias = load(finish.bias + column + (v * kLanes), lanes(v));
      unrolled<kRows>([&](int r) INLINED { tile[r][v] = hn::Add(tile[r][v], bias); });
    });
  }
  if (finish.addend != nullptr) {
    unrolled<kRows>([&](int r) INLINED {
      if (r >= rows) return;
      const float* addend = finish.addend + ((row + r) * finish.addend_stride) + column;
      unrolled<kVectors>([&](int v) INLINED {
        tile[r][v] = hn::Add(tile[r][v], load(addend + (v * kLanes), lanes(v)));
      });
    });
  }
  const auto bound = [&](float value, const auto& apply) INLINED {
    unrolled<kRows>([&](int r) INLINED {
      unrolled<kVectors>([&](int v) INLINED { tile[r][v] = apply(tile[r][v], splat(value)); });
    });
  };
  if (finish.has_low) bound(finish.low, at_least<Vector>);
  if (finish.has_high) bound(finish.high, at_most<Vector>);
  if (kIsOfBytes && finish.step != 0) {
    bound(finish.step, [&](Vector x, Vector step) INLINED {
      return in_steps(x, splat(finish.low), splat(finish.high), step);
    });
  }
  to += (row * to_stride) + column;
  unrolled<kRows>([&](int r) INLINED {
    if (r >= rows) return;
    unrolled<kVectors>(
        [&](int v) INLINED { store(tile[r][v], to + (r * to_stride) + (v * kLanes), lanes(v)); });
  });
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
