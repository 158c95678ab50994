// The vector of float32 that all kernels use: its loads, stores, loops and bounds.
#if defined(INGOT_CPU_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_VECTOR_INL_H
#undef INGOT_CPU_SIMD_VECTOR_INL_H
#else
#define INGOT_CPU_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

// For lambdas on vectors, which stay in registers only if no call is left.
#define INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Every target that Ingot builds has vectors of a fixed size.
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }

template <class V, class T>
HWY_INLINE void store_by_halves(V v, T* to, int64_t count) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) > 1) {
    const hn::Half<hn::DFromV<V>> half;
    constexpr int64_t kHalf = hn::MaxLanes(half);
    if ((count & kHalf) == 0) return store_by_halves(hn::LowerHalf(half, v), to, count);
    hn::StoreU(hn::LowerHalf(half, v), half, to);
    store_by_halves(hn::UpperHalf(half, v), to + kHalf, count);
  }
}

// Being static, it costs its callers only the registers that it uses.
template <class V, class T>
static HWY_NOINLINE void store_part(V v, T* to, int64_t count) {
  store_by_halves(v, to, count);
}

// The first `count` lanes, which may be more than there are.
template <class V, class T>
HWY_INLINE void store_first(V v, T* to, int64_t count) {
  const hn::DFromV<V> d;
  if (count >= static_cast<int64_t>(hn::MaxLanes(d))) return hn::StoreU(v, d, to);
  // Before AVX-512, AMD's cores take three times as long for a masked store.
  if constexpr (HWY_TARGET <= HWY_AVX3) {
    hn::StoreN(v, d, to, count);
  } else {
    store_part(v, to, count);
  }
}

// The first `count` elements, or a whole vector if that is fewer. Other lanes load as zero.
HWY_INLINE Vector load(const float* from, int64_t count = kLanes) {
  return count >= kLanes ? hn::LoadU(Floats(), from) : hn::LoadN(Floats(), from, count);
}
HWY_INLINE void store(Vector v, float* to, int64_t count = kLanes) { store_first(v, to, count); }

// Calls `body(i)` for each i below a constant, with no loop, so that arrays can stay in registers.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>)
      INLINED { (body(kIndex), ...); }(std::make_integer_sequence<int, kCount>());
}

// Calls `body(index, count)` for each vector of a row. The count is a constant but in the last.
template <class Body>
HWY_INLINE void for_each_vector(int64_t size, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, kLanes);
  if (i < size) body(i, size - i);
}

// One instruction each. A NaN in `x` stays, and one in the bound is ignored.
template <class V>
HWY_INLINE V at_least(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(hn::Lt(x, bound), bound, x);
}
template <class V>
HWY_INLINE V at_most(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}

template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
}

// Adding this rounds to a whole number, and leaves that number in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
