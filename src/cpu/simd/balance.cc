// Scales operands for Winograd's inner product in floats: see cpu/scaling.h.
#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/scaling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/balance.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"
#include "cpu/simd/scaling-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE float two_to(int power) { return std::bit_cast<float>((power + 127) << 23); }
HWY_INLINE int exponent_of(float positive) { return (std::bit_cast<int>(positive) >> 23) - 127; }

constexpr int kRows = kLanes / 2;  // at a time, whose RowScales fill a vector

// Rows of zeros, as padding and ReLU make them, need no scale: all their products are made zero.
HWY_NOINLINE void accept_zero_rows(RowsToScale p, int64_t first, int64_t rows) {
  for (int64_t row = first; row < first + rows; ++row) {
    if (!std::isnan(p.scales[row].pair_sum)) continue;
    WordVector bits = hn::Zero(Words());
    for (int64_t k = 0; k < p.words; k += kLanes) {
      bits = hn::Or(bits, as_words(hn::Abs(load(p.to + (row * p.to_stride) + k))));
    }
    if (hn::AllTrue(Words(), hn::Eq(bits, hn::Zero(Words())))) p.scales[row] = {0, 0};
  }
}

// Rows past the last repeat it.
HWY_INLINE void balance_group(const RowsToScale& p, int64_t first, int64_t rows) {
  const Floats d;
  const auto read = [&](int r, int64_t k, int64_t lanes) INLINED {
    return load(p.from + ((first + HWY_MIN(r, rows - 1)) * p.from_stride) + k, lanes);
  };
  Vector squares[kRows] = {};
  for_each_vector(p.count, [&](int64_t k, int64_t lanes) INLINED {
    const Vector factor = load(p.factors + k);
    unrolled<kRows>([&](int r) INLINED {
      const Vector v = read(r, k, lanes) * factor;
      squares[r] = hn::MulAdd(v, v, squares[r]);
    });
  });

  // Powers of two are multiplied by adding their bits.
  const WordVector one = as_words(splat(1));
  const Vector size = sums_of_lanes(squares) * splat(2.F / static_cast<float>(p.words));
  const auto is_in_range = hn::And(hn::Gt(size, splat(0x1p-80F)), hn::Lt(size, splat(0x1p80F)));
  const WordVector root =
      hn::IfThenElseZero(hn::RebindMask(Words(), is_in_range),
                         hn::ShiftLeft<23>(hn::ShiftRight<24>(as_words(size) - one)));
  HWY_ALIGN int32_t shifts[kLanes];
  hn::Store(hn::Neg(root), Words(), shifts);

  Vector pairs[kRows] = {};
  Vector before[kRows] = {};
  PairSeconds seconds;
  const auto write = [&](int64_t k, int64_t lanes) INLINED {
    const WordVector factor = as_words(load(p.factors + k));
    const auto is_second = hn::RebindMask(d, seconds.next());
    unrolled<kRows>([&](int r) INLINED {
      if (r >= rows) return;
      const Vector v =
          hn::IfThenElseZero(hn::FirstN(d, lanes),
                             read(r, k, lanes) * as_floats(factor + hn::Set(Words(), shifts[r])));
      store(v, p.to + ((first + r) * p.to_stride) + k);
      pairs[r] =
          hn::IfThenElse(is_second, hn::NegMulAdd(v, one_back(before[r], v), pairs[r]), pairs[r]);
      before[r] = v;
    });
  };
  for_each_vector(p.count, write);
  for (int64_t k = round_up(p.count, kLanes); k < p.words; k += kLanes) {
    for (int64_t r = 0; r < rows; ++r) store(hn::Zero(d), p.to + ((first + r) * p.to_stride) + k);
  }

  // Two outliers side by side make a sum so large that it would round the other terms away.
  const Vector pair_sum = sums_of_lanes(pairs);
  const auto is_small = hn::Lt(hn::Abs(pair_sum), splat(16 + (static_cast<float>(p.words) / 6)));
  const Vector checked = hn::IfThenElse(hn::And(is_in_range, is_small), pair_sum, splat(NAN));
  store(hn::InterleaveWholeLower(d, as_floats(one + root), checked), &p.scales[first].inverse,
        2 * rows);
  if (!hn::AllTrue(d, is_in_range)) accept_zero_rows(p, first, rows);
}

void balance_rows(const RowsToScale& given) {
  const RowsToScale p = given;
  int64_t row = 0;
  for (; row + kRows <= p.rows; row += kRows) balance_group(p, row, kRows);
  if (row != p.rows) balance_group(p, row, p.rows - row);
}

void gather_rows(const float* const* from, int64_t skip, int64_t rows, int64_t count, float* to,
                 int64_t to_stride) {
  for (int64_t r = 0; r < rows; ++r, to += to_stride) {
    const float* row = from[r] + skip;
    for_each_vector(count, [&](int64_t k, int64_t lanes)
                               INLINED { store(load(row + k, lanes), to + k, lanes); });
  }
}

bool balance_weights(const float* from, int64_t from_stride, int64_t count, float* weights,
                     const ScaledLayout& layout, int64_t block) {
  constexpr float kDeadRow = 0x1p-30F;
  constexpr float kAsGoodAsZero = 0x1p-8F;
  const Floats d;
  const int64_t depth = layout.block_depth;
  float* factors = weights + layout.factors(block);
  if (!measure_rows(from, from_stride, count, layout, factors)) return false;

  // Factors are at most 1, so they overflow nothing. Their signs vary, so that the pairs of an
  // input that is all positive do not add up to something large.
  float inverses[ScaledLayout::kMostDepth];
  float live_rows = 0;
  for (int64_t k = 0; k < depth; ++k) {
    const float size = factors[k];
    live_rows += size > kDeadRow ? 1 : 0;
    const float sign = (std::popcount(static_cast<uint32_t>(k * 0x9e3779b1U)) & 1) != 0 ? -1 : 1;
    factors[k] = sign * two_to(exponent_of(std::max(size, kDeadRow) * 1.41F));
    inverses[k] = 1 / factors[k];
  }

  for (int64_t n = 0; n < layout.panels * kPanelWidth; n += kLanes) {
    float* strip = weights + (block * layout.block_stride()) + strip_at(n, layout.panel_stride());
    for (int64_t k = count; k < depth; ++k) store(hn::Zero(d), strip + (k * kPanelWidth));
    const Vector size = column_sums(
        strip, depth, [&](Vector w, int64_t k) INLINED { return hn::Abs(w * splat(inverses[k])); });
    const Vector aim = hn::Max(size * splat(1.75F / std::max(live_rows, 1.F)), splat(kDeadColumn));
    const Vector undo = hn::And(aim, splat(INFINITY));  // keeps the exponent
    const Vector scale = splat(1) / undo;
    const Vector present = column_sums(strip, depth, [&](Vector w, int64_t k) INLINED {
      w = w * splat(inverses[k]) * scale;
      store(w, strip + (k * kPanelWidth));
      return hn::IfThenElseZero(hn::Gt(hn::Abs(w), splat(kAsGoodAsZero)), splat(1));
    });
    const auto is_sparse =
        hn::And(hn::Gt(aim, splat(kDeadColumn)), hn::Le(present, splat(0.85F * live_rows)));
    if (!hn::AllFalse(d, is_sparse)) return false;
    Vector pair_sum = hn::Zero(d);
    for (int64_t k = 0; k < depth; k += 3) {
      pair_sum = hn::MulAdd(load(strip + (k * kPanelWidth)), load(strip + ((k + 1) * kPanelWidth)),
                            pair_sum);
    }
    store(pair_sum, strip + (depth * kPanelWidth));
    store(hn::IfThenZeroElse(hn::Eq(size, splat(0)), undo), strip + ((depth + 1) * kPanelWidth));
  }
  return true;
}

ScalingFunctions pick_balance() { return {balance_rows, balance_weights, product_function()}; }
GatherFunction pick_gather() { return gather_rows; }

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_balance);
ScalingFunctions balance_functions() { return HWY_DYNAMIC_DISPATCH(pick_balance)(); }

HWY_EXPORT(pick_gather);
GatherFunction gather_function() { return HWY_DYNAMIC_DISPATCH(pick_gather)(); }

}  // namespace ingot::cpu
#endif
