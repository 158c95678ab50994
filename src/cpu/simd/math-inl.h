// Float32 functions on vectors. NaN propagates through all of them. The polynomials are minimax
// fits, good to 5e-7 or better.
#if defined(INGOT_CPU_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_MATH_INL_H
#undef INGOT_CPU_SIMD_MATH_INL_H
#else
#define INGOT_CPU_SIMD_MATH_INL_H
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

// The coefficients start with the constant.
template <class V, class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  const V constant = hn::Set(hn::DFromV<V>(), first);
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, constant);
  }
}

// Adding this rounds to a whole number, and leaves that number in the low bits.
inline constexpr float kRounder = 0x1.8p23F;
inline constexpr float kLog2E = 1.44269504F;

// Adding this to a number rounds it to some n, and leaves the exponent of 2^n in the low bits.
inline constexpr float kExponentRounder = kRounder + 127;

// 2^n from that sum, for n from -127, which gives 0, to 128, which gives infinity.
template <class D, class V>
HWY_INLINE V power_of_two(D d, V rounded) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<D>(), rounded)));
}

// 2^x for x <= 0. Quicker than `exp`, and for sums in which tiny terms do not matter.
template <class D, class V>
HWY_INLINE V decay(D d, V x) {
  x = at_least(x, hn::Set(d, -127));
  const V rounded = hn::Add(x, hn::Set(d, kExponentRounder));
  const V r = hn::Sub(x, hn::Sub(rounded, hn::Set(d, kExponentRounder)));
  return hn::Mul(
      polynomial(r, 1, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F, 0.00132647273F),
      power_of_two(d, rounded));
}

template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  x = at_most(at_least(x, hn::Set(d, -110)), hn::Set(d, 110));
  const V rounded = hn::MulAdd(x, hn::Set(d, kLog2E), hn::Set(d, kRounder));
  const V n = hn::Sub(rounded, hn::Set(d, kRounder));
  // ln 2 in two parts, the first so short that its product is exact.
  const V r =
      hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::NegMulAdd(n, hn::Set(d, 0.693359375F), x));
  const V rest =
      polynomial(r, 1, 0.999999702F, 0.499991506F, 0.166676357F, 0.0418979302F, 0.00829031505F);
#if HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(rest, n);
#else
  // In two steps, as 2^n alone may be out of range.
  const V half = hn::MulAdd(n, hn::Set(d, 0.5F), hn::Set(d, kExponentRounder));
  const V other = hn::Add(hn::Sub(n, hn::Sub(half, hn::Set(d, kExponentRounder))),
                          hn::Set(d, kExponentRounder));
  return hn::Mul(hn::Mul(rest, power_of_two(d, half)), power_of_two(d, other));
#endif
}

// gain / (1 + e^-x). The power is 2^n times a ratio of quadratics, so one division serves both.
template <class D, class V>
HWY_INLINE V gated(D d, V gain, V x) {
  x = at_most(at_least(x, hn::Set(d, -88.7F)), hn::Set(d, 80));
  const V rounded = hn::MulAdd(x, hn::Set(d, -kLog2E), hn::Set(d, kExponentRounder));
  const V r =
      hn::MulAdd(hn::Sub(rounded, hn::Set(d, kExponentRounder)), hn::Set(d, 0.693147181F), x);
  const V odd = hn::Mul(r, hn::Set(d, 0.166241666F));
  const V even = hn::MulAdd(odd, odd, hn::Set(d, 0.332485497F));
  const V below = hn::Add(even, odd);
  return hn::Div(hn::Mul(gain, below),
                 hn::MulAdd(hn::Sub(even, odd), power_of_two(d, rounded), below));
}

template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  return gated(d, hn::Set(d, 1), x);
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V a = hn::Abs(x);
  const V square = hn::Mul(x, x);
  const V series = polynomial(square, -0.333329469F, 0.133207247F, -0.0526718087F, 0.0164375734F);
  const V e = decay(d, hn::Mul(a, hn::Set(d, -2 * kLog2E)));
  const V one = hn::Set(d, 1);
  return hn::IfThenElse(hn::Lt(a, hn::Set(d, 0.55F)), hn::MulAdd(series, hn::Mul(square, x), x),
                        hn::CopySignToAbs(hn::Div(hn::Sub(one, e), hn::Add(one, e)), x));
}

// From here on the tail of the normal distribution is zero in float32.
inline constexpr float kLastNormalTail = 16;

// The probability that a standard normal variable passes `a`, for 0 <= a <= kLastNormalTail.
template <class D, class V>
HWY_INLINE V normal_tail(D d, V a) {
  return decay(d, polynomial(a, -1, -1.15112185F, -0.459041506F, -0.0530277006F, 0.00782354269F,
                             -0.0006893588F, 2.38643461e-05F));
}

template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  const V a = hn::Abs(x);
  const V series = polynomial(hn::Mul(x, x), 1.12837899F, -0.376114786F, 0.112693176F,
                              -0.0262250863F, 0.00403161254F);
  const V tail =
      normal_tail(d, at_most(hn::Mul(a, hn::Set(d, 1.41421356F)), hn::Set(d, kLastNormalTail)));
  return hn::IfThenElse(hn::Lt(a, hn::Set(d, 0.8F)), hn::Mul(series, x),
                        hn::CopySignToAbs(hn::NegMulAdd(hn::Set(d, 2), tail, hn::Set(d, 1)), x));
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
