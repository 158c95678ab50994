// Exact products of bytes on a CPU with AVX2 but no VNNI, whose own instruction for them saturates.
//
// Both operands are widened to 16 bits, a block at a time. That leaves room for sums of two, so all
// steps are multiplied in pairs (see cpu/scaling.h): a word's even bytes with its odd ones.
#if defined(INGOT_CPU_SIMD_WIDENING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_WIDENING_INL_H
#undef INGOT_CPU_SIMD_WIDENING_INL_H
#else
#define INGOT_CPU_SIMD_WIDENING_INL_H
#endif

#include <algorithm>

#include "cpu/simd/lanes-inl.h"
#include "cpu/simd/tile-inl.h"
#include "cpu/split.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// Writes the even and the odd bytes of each word as 16-bit integers. Adds their products to `sum`.
template <class Short>
HWY_INLINE void widen(Vector words, float* evens, float* odds, WordVector& sum) {
  const auto both = as_lanes<Short>(as_words(words));
  const auto even = hn::BitCast(Words(), hn::ShiftRight<8>(hn::ShiftLeft<8>(both)));
  const auto odd = hn::BitCast(Words(), hn::ShiftRight<8>(both));
  store(as_floats(even), evens);
  store(as_floats(odd), odds);
  sum = add_short_products<false>(sum, even, odd);
}

// Each panel gets two lines for each word, and then its pair sums less the offsets.
inline void widen_weights(const Product& p, Range words, float* panels) {
  const int64_t stride = p.b_panel_stride;
  for (int64_t n = 0; n < p.columns; n += kLanes) {
    const float* from = p.b + strip_at(n, stride) + (words.begin * kPanelWidth);
    float* to = panels + strip_at(n, Widened::kPanelStride);
    WordVector sum = hn::Zero(Words());
    if (words.begin == 0 && p.finish.offset != nullptr) {
      sum = hn::Neg(hn::LoadN(Words(), p.finish.offset + n, p.columns - n));
    }
    for (int64_t k = words.size(); k != 0; --k, from += kPanelWidth, to += 2 * kPanelWidth) {
      widen<int16_t>(load(from), to, to + kPanelWidth, sum);
    }
    store(as_floats(sum), to);
  }
}

inline void widen_rows(const Product& given, Range rows, Range words, float* to, RowScale* scales) {
  constexpr int kRows = 4;
  const Product p = given;
  for (int64_t first = rows.begin; first < rows.end; first += kRows) {
    WordVector sums[kRows] = {};
    int64_t segment = words.begin / p.depth;
    int64_t skip = words.begin % p.depth;
    for (int64_t k = 0; k < words.size(); k += p.depth - std::exchange(skip, 0), ++segment) {
      const float* from[kRows];
      unrolled<kRows>([&](int r) INLINED {
        const int64_t row = std::min(first + r, rows.end - 1);
        from[r] = skip + (p.a_table != nullptr ? p.a_table[(segment * p.rows) + row] + p.a_skip
                                               : p.a + (row * p.a_row_stride));
      });
      for_each_vector(
          std::min(p.depth - skip, words.size() - k), [&](int64_t i, int64_t lanes) INLINED {
            unrolled<kRows>([&](int r) INLINED {
              float* evens = to + (r * Widened::kRowStride) + k + i;
              widen<uint16_t>(load(from[r] + i, lanes), evens, evens + Widened::kOdds, sums[r]);
            });
          });
    }
    float pair_sums[kLanes];
    store(as_floats(hn::Neg(sums_of_lanes(sums))), pair_sums);
    unrolled<kRows>([&](int r) INLINED { (scales++)->pair_sum = pair_sums[r]; });
    to += kRows * Widened::kRowStride;
  }
}

// Fetches part `part` of `parts` of some words of each panel.
inline void fetch_share(const Product& p, const float* panels, int64_t words, int64_t parts,
                        int64_t part) {
  const Range lines = part_of(words, parts, part);
  for (int64_t n = 0; n < p.columns; n += kPanelWidth) {
    for (int64_t k = lines.begin; k < lines.end; ++k) {
      __builtin_prefetch(panels + strip_at(n, p.b_panel_stride) + (k * kPanelWidth), 0, 2);
    }
  }
}

template <Way kWay>
void multiply_widened(const Product& whole) {
  const int64_t depth = whole.segments * whole.depth;
  if (whole.rows < Widened::kLeastRows || depth == 0)
    return multiply_strips<Way{Word::Bytes}>(whole);

  float* rows = whole.scratch;
  float* panels = rows + (Widened::kRows * Widened::kRowStride);
  RowScale scales[Widened::kRows];
  Product p{.columns = whole.columns,
            .a = rows,
            .a_row_stride = Widened::kRowStride,
            .b = panels,
            .b_panel_stride = Widened::kPanelStride,
            .scales = scales,
            .c_row_stride = whole.c_row_stride,
            .c_is_cached = whole.c_is_cached};
  for_each_block({0, depth}, Widened::kDepth, [&](Range words) {
    const bool ends = words.end == depth;
    const float* ahead = ends ? whole.next_b : whole.b + (words.end * kPanelWidth);
    widen_weights(whole, words, panels);
    p.depth = words.size();
    p.accumulates = words.begin != 0;
    for (int64_t row = 0; row < whole.rows; row += p.rows) {
      p.rows = std::min(Widened::kRows, whole.rows - row);
      widen_rows(whole, {row, row + p.rows}, words, rows, scales);
      if (ahead != nullptr) {
        fetch_share(whole, ahead, p.depth, ceil_div(whole.rows, Widened::kRows),
                    row / Widened::kRows);
      }
      p.c = whole.c + (row * p.c_row_stride);
      if (ends) p.finish = whole.finish.from(row, 0);
      multiply_strips<kWay>(p);
    }
  });
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
