#include "cpu/simd/integer_product.h"

#include "graph/ops/numeric.h"
#include "graph/ops/products.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integer_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Sums = hn::CappedTag<int32_t, kPanelWidth>;

using Left = hn::Repartition<uint8_t, Sums>;
using Right = hn::Repartition<int8_t, Sums>;
constexpr int64_t kGroup = IntegerMatMul::kGroup;
constexpr int64_t kWidth = hn::MaxLanes(Sums());

// VNNI does this in one instruction, four times as fast. Nothing else gains from it, so it is not a
// dispatch target of its own.
template <bool kVnni>
HWY_INLINE void add_products(hn::Vec<Left> a, hn::Vec<Right> b, hn::Vec<Sums>& sum) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kVnni) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return;
  }
#endif
  sum = hn::SumOfMulQuadAccumulate(Sums(), a, b, sum);
}

template <bool kVnni, int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const IntegerProduct& p, int64_t row, int64_t column) {
  const Sums d;
  const int64_t groups = p.groups;
  const uint8_t* a = p.a + (row * kGroup * groups);
  const int8_t* b[kVectors];
  hn::Vec<Sums> sums[kRows][kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    const int64_t c = column + (v * kWidth);
    b[v] = p.b + (kGroup * ((c / kPanelWidth * groups * kPanelWidth) + (c % kPanelWidth)));
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) sums[r][v] = hn::Zero(d);
  }
  for (int64_t k = 0; k < groups; ++k) {
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      int32_t group = 0;
      hwy::CopyBytes<kGroup>(a + (kGroup * ((r * groups) + k)), &group);
      const auto left = hn::BitCast(Left(), hn::Set(d, group));
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        add_products<kVnni>(left, hn::LoadU(Right(), b[v] + (k * kGroup * kPanelWidth)),
                            sums[r][v]);
      }
    }
  }
  const int64_t left = p.columns - column;
  const int64_t c_stride = p.c_stride;
  int32_t* c = p.c + (row * c_stride) + column;
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreN(sums[r][v], d, c + (r * c_stride) + (v * kWidth), kVectors > 1 ? kWidth : left);
    }
  }
}

template <bool kVnni, int kVectors>
void multiply_columns(const IntegerProduct& p, int64_t column) {
  // Without VNNI, each operand takes two registers.
  constexpr int kRows = kVnni ? 6 : 4;
  int64_t row = 0;
  for (; row + kRows <= p.rows; row += kRows) multiply_tile<kVnni, kRows, kVectors>(p, row, column);
  for (; row + 2 <= p.rows; row += 2) multiply_tile<kVnni, 2, kVectors>(p, row, column);
  if (row < p.rows) multiply_tile<kVnni, 1, kVectors>(p, row, column);
}

template <bool kVnni>
void multiply(const IntegerProduct& p) {
  constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
  int64_t column = 0;
  for (; column + (kVectors * kWidth) <= p.columns; column += kVectors * kWidth) {
    multiply_columns<kVnni, kVectors>(p, column);
  }
  for (; column < p.columns; column += kWidth) multiply_columns<kVnni, 1>(p, column);
}

IntegerMultiplier pick_multiplier() {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) return multiply<true>;
#endif
  return multiply<false>;
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_multiplier);

IntegerMultiplier integer_multiplier() { return HWY_DYNAMIC_POINTER(pick_multiplier)(); }

}  // namespace ingot::cpu
#endif
