// Products of 16-bit and 8-bit integers.
#include <array>
#include <bit>
#include <cmath>

#include "cpu/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integer_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/widening-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// Adds to c what the infinities of these rows give. That leaves no result finite.
void add_infinities(const Product& p) {
  using Two = std::array<int16_t, 2>;
  for (int64_t row = 0; row < p.rows; ++row) {
    float* c = p.c + (row * p.c_row_stride);
    if (!p.accumulates) std::fill_n(c, p.columns, 0.F);
    for (int64_t k = 0; k < 2 * p.depth; ++k) {
      const int sign = std::bit_cast<Two>(p.a[(row * p.a_row_stride) + (k / 2)])[k % 2];
      for (int64_t n = 0; sign != 0 && n < p.columns; ++n) {
        const float word = p.b[strip_at(n, p.b_panel_stride) + (k / 2 * kPanelWidth)];
        c[n] += INFINITY * static_cast<float>(sign * std::bit_cast<Two>(word)[k % 2]);
      }
    }
  }
}

template <Way kWay>
void multiply_shorts(const Product& whole) {
  for_each_run(
      whole, [](const RowScale& scale) { return scale.inverse < 0; },
      [](const Product& part, bool has_infinities) {
        if (!has_infinities) return multiply_strips<kWay>(part);
        add_infinities(part);
        Product rest = part;
        rest.accumulates = true;
        multiply_strips<kWay>(rest);
      });
}

template <bool kVnni>
ProductFunction pick_way(Word word) {
  if (word == Word::Bytes) {
    if constexpr (HWY_TARGET <= HWY_AVX2 && !kVnni) return multiply_widened<Way{Word::Bytes, true}>;
    return multiply_strips<Way{Word::Bytes, false, kVnni}>;
  }
  if constexpr (kVnni) {
    if (multiplies_in_pairs()) return multiply_shorts<Way{Word::Shorts, true, kVnni}>;
  }
  return multiply_shorts<Way{Word::Shorts, false, kVnni}>;
}

ProductFunction pick_integer_product(Word word) {
  if (has_vnni()) return pick_way<kMayHaveVnni>(word);
  return pick_way<false>(word);
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_integer_product);

ProductFunction integer_product_function(Word word) {
  return HWY_DYNAMIC_DISPATCH(pick_integer_product)(word);
}

}  // namespace ingot::cpu
#endif
