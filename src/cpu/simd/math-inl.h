// Float32 functions of a vector or a group of them. NaN propagates through all of them. The
// polynomials are minimax fits, good to 5e-7 or better.
#if defined(INGOT_CPU_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_MATH_INL_H
#undef INGOT_CPU_SIMD_MATH_INL_H
#else
#define INGOT_CPU_SIMD_MATH_INL_H
#endif

#include "cpu/simd/group-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// The coefficients start with the constant.
template <class V, class... Rest>
HWY_INLINE V polynomial(const V& x, float first, float second, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return mul_add(x, second, first);
  } else {
    return mul_add(polynomial(x, second, rest...), x, first);
  }
}

inline constexpr float kLog2E = 1.44269504F;

// Adding this to a number rounds it to some n, and leaves the exponent of 2^n in the low bits.
inline constexpr float kExponentRounder = kRounder + 127;

// 2^n from that sum, for n from -127, which gives 0, to 128, which gives infinity.
template <class V>
HWY_INLINE V power_of_two(const V& rounded) {
  return each(
      [](Vector v) INLINED {
        return hn::BitCast(Floats(),
                           hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), v)));
      },
      rounded);
}

// 2^x for x <= 0. Quicker than `exp`, and for sums in which tiny terms do not matter.
template <class V>
HWY_INLINE V decay(V x) {
  x = each([](Vector v) INLINED { return at_least(v, splat(-127)); }, x);
  const V rounded = x + kExponentRounder;
  const V r = x - (rounded - kExponentRounder);
  const V rest =
      polynomial(r, 1, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F, 0.00132647273F);
  return rest * power_of_two(rounded);
}

template <class V>
HWY_INLINE V exp(V x) {
  x = clamped(x, -110, 110);
  const V n = mul_add(x, kLog2E, kRounder) - kRounder;
  // ln 2 in two parts, the first so short that its product is exact.
  const V r = mul_add(n, 2.12194440e-4F, mul_add(n, -0.693359375F, x));
  const V rest =
      polynomial(r, 1, 0.999999702F, 0.499991506F, 0.166676357F, 0.0418979302F, 0.00829031505F);
#if HWY_TARGET <= HWY_AVX3
  return each([](Vector v, Vector power) INLINED { return hn::MulByFloorPow2(v, power); }, rest, n);
#else
  // In two steps, as 2^n alone may be out of range.
  const V half = mul_add(n, 0.5F, kExponentRounder);
  const V other = n - (half - kExponentRounder) + kExponentRounder;
  return rest * power_of_two(half) * power_of_two(other);
#endif
}

// gain / (1 + e^-x). The power is 2^n times a ratio of quadratics, so one division serves both.
template <class V>
HWY_INLINE V gated(const auto& gain, V x) {
  x = clamped(x, -88.7F, 80);
  const V rounded = mul_add(x, -kLog2E, kExponentRounder);
  const V odd = mul_add(rounded - kExponentRounder, 0.693147181F, x) * 0.166241666F;
  const V even = mul_add(odd, odd, 0.332485497F);
  const V below = even + odd;
  const V whole = mul_add(even - odd, power_of_two(rounded), below);
  return below * gain / whole;
}

template <class V>
HWY_INLINE V sigmoid(const V& x) {
  return gated(1.F, x);
}

// The ratio passes 1 soon after 9, where tanh rounds to that.
template <class V>
HWY_INLINE V tanh(V x) {
  x = clamped(x, -11, 11);
  const V square = x * x;
  const V above =
      x * polynomial(square, 1, 0.133839801F, 0.00349899614F, 2.0661264e-05F, 1.34198244e-08F);
  const V below =
      polynomial(square, 1, 0.46717301F, 0.0258902069F, 0.000329103845F, 7.80473044e-07F);
  return clamped(above / below, -1, 1);
}

// From here on the tail of the normal distribution is zero in float32.
inline constexpr float kLastNormalTail = 16;

// The probability that a standard normal variable passes `a`, for 0 <= a <= kLastNormalTail.
template <class V>
HWY_INLINE V normal_tail(const V& a) {
  return decay(polynomial(a, -1, -1.15112185F, -0.459041506F, -0.0530277006F, 0.00782354269F,
                          -0.0006893588F, 2.38643461e-05F));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector a = hn::Abs(x);
  const Vector series =
      polynomial(x * x, 1.12837899F, -0.376114786F, 0.112693176F, -0.0262250863F, 0.00403161254F);
  const Vector tail = normal_tail(at_most(a * 1.41421356F, splat(kLastNormalTail)));
  return hn::IfThenElse(hn::Lt(a, splat(0.8F)), series * x,
                        hn::CopySignToAbs(mul_add(tail, -2.F, 1.F), x));
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
