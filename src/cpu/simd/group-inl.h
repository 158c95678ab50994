// Several vectors that take each step of a formula together. A core waits for most of a long chain
// of arithmetic on one vector, and compilers do not interleave such chains.
#if defined(INGOT_CPU_SIMD_GROUP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_GROUP_INL_H
#undef INGOT_CPU_SIMD_GROUP_INL_H
#else
#define INGOT_CPU_SIMD_GROUP_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

template <int kCount>
struct Group {
  Vector at[kCount];
};

// The baseline is left small.
inline constexpr int kGroupSize = HWY_NATIVE_FMA ? 4 : 1;

template <class T>
inline constexpr int kSizeOfGroup = 0;
template <int kCount>
inline constexpr int kSizeOfGroup<Group<kCount>> = kCount;

template <int kCount, class Make>
HWY_INLINE Group<kCount> group_of(const Make& make) {
  Group<kCount> group;
  unrolled<kCount>([&](int i) INLINED { group.at[i] = make(i); });
  return group;
}

template <int kCount>
HWY_INLINE Group<kCount> load_group(const float* from, int64_t stride = kLanes) {
  return group_of<kCount>([&](int i) INLINED { return load(from + (i * stride)); });
}
template <int kCount>
HWY_INLINE void store_group(const Group<kCount>& group, float* to, int64_t stride = kLanes) {
  unrolled<kCount>([&](int i) INLINED { store(group.at[i], to + (i * stride)); });
}

HWY_INLINE Vector member(float x, int /*i*/) { return splat(x); }
HWY_INLINE Vector member(Vector x, int /*i*/) { return x; }
template <int kCount>
HWY_INLINE Vector member(const Group<kCount>& x, int i) {
  return x.at[i];
}

// The arguments are groups of one size, vectors or numbers. With no group it gives a vector.
template <class Function, class... Args>
HWY_INLINE auto each(const Function& function, const Args&... args) {
  constexpr int kCount = std::max({kSizeOfGroup<Args>...});
  const auto at = [&](int i) INLINED { return function(member(args, i)...); };
  if constexpr (kCount == 0) {
    return at(0);
  } else {
    return group_of<kCount>(at);
  }
}

// The operands that Highway's own operators do not take.
template <class A, class B>
concept Mixed = kSizeOfGroup<A> != 0 || (std::is_same_v<A, Vector> && std::is_same_v<B, float>);

template <class B, Mixed<B> A>
HWY_INLINE A operator+(const A& a, const B& b) {
  return each([](Vector x, Vector y) INLINED { return x + y; }, a, b);
}
template <class B, Mixed<B> A>
HWY_INLINE A operator-(const A& a, const B& b) {
  return each([](Vector x, Vector y) INLINED { return x - y; }, a, b);
}
template <class B, Mixed<B> A>
HWY_INLINE A operator*(const A& a, const B& b) {
  return each([](Vector x, Vector y) INLINED { return x * y; }, a, b);
}
template <class B, Mixed<B> A>
HWY_INLINE A operator/(const A& a, const B& b) {
  return each([](Vector x, Vector y) INLINED { return x / y; }, a, b);
}

// a * b + c
HWY_INLINE auto mul_add(const auto& a, const auto& b, const auto& c) {
  return each([](Vector x, Vector y, Vector z) INLINED { return hn::MulAdd(x, y, z); }, a, b, c);
}

// A NaN stays.
template <class V>
HWY_INLINE V clamped(const V& x, float low, float high) {
  return each([=](Vector v) INLINED { return at_most(at_least(v, splat(low)), splat(high)); }, x);
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
