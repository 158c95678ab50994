// Integer dot products, exact on every target. Operands and sums travel as 32-bit words.
//
// With VNNI each is one instruction. Nothing else gains from VNNI, so it is no dispatch target of
// its own: a kernel is built both ways for AVX-512, and `has_vnni` chooses.
#if defined(INGOT_CPU_SIMD_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_DOT_INL_H
#undef INGOT_CPU_SIMD_DOT_INL_H
#else
#define INGOT_CPU_SIMD_DOT_INL_H
#endif

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

using Words = hn::RebindToSigned<Floats>;
using WordVector = hn::Vec<Words>;
using Shorts = hn::Repartition<int16_t, Floats>;
using ShortVector = hn::Vec<Shorts>;

inline constexpr bool kMayHaveVnni = HWY_TARGET == HWY_AVX3;

HWY_INLINE WordVector as_words(Vector v) { return hn::BitCast(Words(), v); }
HWY_INLINE Vector as_floats(WordVector v) { return hn::BitCast(Floats(), v); }

template <class T>
HWY_INLINE auto as_lanes(WordVector words) {
  return hn::BitCast(hn::Repartition<T, Words>(), words);
}

// On Zen 4 the broadcast of a float takes a pipe that the broadcast of an integer leaves free, and
// the compiler prefers the first.
template <bool kAsInteger>
HWY_INLINE Vector splat_word(const void* word) {
#if HWY_ARCH_X86
  if constexpr (kAsInteger) {
    Vector v;
    asm("vpbroadcastd %1, %0" : "=v"(v.raw) : "m"(*static_cast<const char (*)[4]>(word)));
    return v;
  }
#endif
  float copy = 0;
  hwy::CopyBytes<sizeof(float)>(static_cast<const char*>(word), &copy);  // bytes may lie anywhere
  return splat(copy);
}

// Each word of `a` holds four unsigned bytes, and each of `b` four signed ones. Sums wrap.
template <bool kVnni>
HWY_INLINE WordVector add_byte_products(WordVector sum, WordVector a, WordVector b) {
#if HWY_ARCH_X86
  if constexpr (kVnni && kMayHaveVnni) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::SumOfMulQuadAccumulate(Words(), as_lanes<uint8_t>(a), as_lanes<int8_t>(b), sum);
}

// Each word holds two signed 16-bit numbers. Sums wrap.
template <bool kVnni>
HWY_INLINE WordVector add_short_products(WordVector sum, WordVector a, WordVector b) {
#if HWY_ARCH_X86
  if constexpr (kVnni && kMayHaveVnni) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::Add(sum, hn::WidenMulPairwiseAdd(Words(), as_lanes<int16_t>(a), as_lanes<int16_t>(b)));
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
