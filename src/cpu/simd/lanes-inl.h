// Reduces as many vectors as one has lanes, all at once.
#if defined(INGOT_CPU_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_LANES_INL_H
#undef INGOT_CPU_SIMD_LANES_INL_H
#else
#define INGOT_CPU_SIMD_LANES_INL_H
#endif

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// Lane i of the result combines all the lanes of vector i. Spoils the vectors.
template <class V, class Combine>
HWY_INLINE V across_lanes(V (&vectors)[kLanes], const Combine& combine) {
  const hn::DFromV<V> d;
#pragma unroll
  for (int count = kLanes / 2; count != 0; count /= 2) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const V low = vectors[2 * i];
      const V high = vectors[(2 * i) + 1];
      vectors[i] = combine(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  }
  return vectors[0];
}
template <class V>
HWY_INLINE V sums_of_lanes(V (&vectors)[kLanes]) {
  return across_lanes(vectors, [](V a, V b) HWY_ATTR { return hn::Add(a, b); });
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
