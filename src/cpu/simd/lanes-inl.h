// Reduces several vectors at once.
#if defined(INGOT_CPU_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_LANES_INL_H
#undef INGOT_CPU_SIMD_LANES_INL_H
#else
#define INGOT_CPU_SIMD_LANES_INL_H
#endif

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// Lane i of the result combines all the lanes of vector i. Spoils the vectors.
template <class V, int kCount, class Combine>
HWY_INLINE V across_lanes(V (&vectors)[kCount], const Combine& combine) {
  static_assert(kLanes % kCount == 0);
  const hn::DFromV<V> d;
#pragma GCC unroll 16
  for (int parts = kLanes; parts != 1; parts /= 2) {
    const int count = HWY_MAX(kCount * parts / kLanes, 1);
#pragma GCC unroll 16
    for (int i = 0; i < count; i += 2) {
      const V low = vectors[i];
      const V high = vectors[HWY_MIN(i + 1, count - 1)];
      vectors[i / 2] = combine(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  }
  return vectors[0];
}
template <class V, int kCount>
HWY_INLINE V sums_of_lanes(V (&vectors)[kCount]) {
  return across_lanes(vectors, [](V a, V b) INLINED { return hn::Add(a, b); });
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
