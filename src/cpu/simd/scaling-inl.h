// What the ways of scaling share.
#if defined(INGOT_CPU_SIMD_SCALING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_SCALING_INL_H
#undef INGOT_CPU_SIMD_SCALING_INL_H
#else
#define INGOT_CPU_SIMD_SCALING_INL_H
#endif

#include <algorithm>

#include "core/checked.h"
#include "cpu/scaling.h"
#include "cpu/simd/dot-inl.h"
#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// Which words of a row are the second of a pair, one vector after another.
class PairSeconds {
 public:
  HWY_INLINE auto next() {
    static constexpr int32_t kPattern[] = {0, -1, 0, 0, -1, 0, 0, -1, 0,
                                           0, -1, 0, 0, -1, 0, 0, -1, 0};
    const auto mask = hn::MaskFromVec(hn::LoadU(Words(), kPattern + phase_));
    phase_ += (kLanes % 3) - (phase_ + (kLanes % 3) >= 3 ? 3 : 0);
    return mask;
  }

 private:
  int64_t phase_ = 0;
};

// Each lane gets the word before it in the row.
template <class V>
HWY_INLINE V one_back(V before, V v) {
  const hn::DFromV<V> d;
  return hn::TwoTablesLookupLanes(d, before, v,
                                  hn::IndicesFromVec(d, hn::Iota(Words(), kLanes - 1)));
}

// The sum of `term(row, k)` down a strip.
template <class Term>
HWY_INLINE Vector column_sums(const float* strip, int64_t count, const Term& term) {
  Vector sums[3] = {splat(0), splat(0), splat(0)};
  for (int64_t k = 0; k < count; k += 3) {
#pragma GCC unroll 16
    for (int i = 0; i < 3; ++i) {
      if (k + i >= count) break;
      sums[i] = sums[i] + term(load(strip + ((k + i) * kPanelWidth)), k + i);
    }
  }
  return sums[0] + sums[1] + sums[2];
}

inline constexpr float kDeadColumn = 0x1p-90F;

// The size of each row of a block of weights over that of the largest, with all columns counting
// alike. Sizes are means of absolute values, which neither overflow nor follow a few outliers.
// Returns false if the weights are all tiny, or some are huge or not finite. They may be all zero.
inline bool measure_rows(const float* from, int64_t from_stride, int64_t count,
                         const ScaledLayout& layout, float* sizes) {
  const Floats d;
  HWY_ALIGN float shares[ScaledLayout::kMostDepth][kLanes];
  bool is_zero = true;
  std::fill_n(shares[0], count * kLanes, 0.F);
  for (int64_t n = 0; n < layout.panels * kPanelWidth; n += kLanes) {
    const float* strip = from + strip_at(n, from_stride);
    const Vector size =
        column_sums(strip, count, [](Vector w, int64_t /*k*/) INLINED { return hn::Abs(w); });
    if (!hn::AllTrue(d, hn::Lt(size, splat(0x1p60F)))) return false;
    is_zero = is_zero && hn::AllTrue(d, hn::Eq(size, splat(0)));
    const Vector share = hn::IfThenElseZero(hn::Gt(size, splat(kDeadColumn)), splat(1) / size);
    for (int64_t k = 0; k < count; ++k) {
      store(hn::MulAdd(hn::Abs(load(strip + (k * kPanelWidth))), share, load(shares[k])),
            shares[k]);
    }
  }
  std::fill_n(sizes, round_up(layout.block_depth, kPanelWidth), 0.F);
  for (int64_t k = 0; k < count; ++k) sizes[k] = hn::ReduceSum(d, load(shares[k]));
  const float largest = *std::max_element(sizes, sizes + layout.block_depth);
  for (int64_t k = 0; largest != 0 && k < count; ++k) sizes[k] /= largest;
  return largest != 0 || is_zero;
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
