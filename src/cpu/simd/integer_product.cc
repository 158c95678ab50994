#include "cpu/simd/integer_product.h"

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

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const IntegerProduct& p, int64_t row, int64_t column) {
  const Sums d;
  const hn::Repartition<int16_t, Sums> pairs;
  const int64_t lanes = hn::Lanes(d);
  const int16_t* a = p.a + (row * 2 * p.pairs);
  const int16_t* b[kVectors];
  hn::Vec<Sums> sums[kRows][kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    const int64_t c = column + (v * lanes);
    b[v] = p.b + (2 * ((c / kPanelWidth * p.pairs * kPanelWidth) + (c % kPanelWidth)));
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) sums[r][v] = hn::Zero(d);
  }
  for (int64_t k = 0; k < p.pairs; ++k) {
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      int32_t pair = 0;
      hwy::CopyBytes<sizeof(pair)>(a + (2 * ((r * p.pairs) + k)), &pair);
      const auto left = hn::BitCast(pairs, hn::Set(d, pair));
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const auto right = hn::LoadU(pairs, b[v] + (k * 2 * kPanelWidth));
        sums[r][v] = hn::Add(sums[r][v], hn::WidenMulPairwiseAdd(d, left, right));
      }
    }
  }
  HWY_UNROLL(4)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      const int64_t c = column + (v * lanes);
      hn::StoreN(sums[r][v], d, p.c + ((row + r) * p.c_stride) + c, p.columns - c);
    }
  }
}

template <int kVectors>
void multiply_columns(const IntegerProduct& p, int64_t column) {
  int64_t row = 0;
  for (; row + 4 <= p.rows; row += 4) multiply_tile<4, kVectors>(p, row, column);
  for (; row < p.rows; ++row) multiply_tile<1, kVectors>(p, row, column);
}

void multiply_integers(const IntegerProduct& p) {
  constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
  const int64_t lanes = hn::Lanes(Sums());
  int64_t column = 0;
  for (; column + (kVectors * lanes) <= p.columns; column += kVectors * lanes) {
    multiply_columns<kVectors>(p, column);
  }
  for (; column < p.columns; column += lanes) multiply_columns<1>(p, column);
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(multiply_integers);

IntegerMultiplier integer_multiplier() { return HWY_DYNAMIC_POINTER(multiply_integers); }

}  // namespace ingot::cpu
#endif
