// Scales operands for Winograd's inner product in floats: see cpu/scaling.h.
#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/scaling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/balance.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/scaling-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE float two_to(int power) { return std::bit_cast<float>((power + 127) << 23); }
HWY_INLINE int exponent_of(float positive) { return (std::bit_cast<int>(positive) >> 23) - 127; }

void balance_rows(const RowsToScale& given) {
  static constexpr float kSeconds[] = {0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0};
  const RowsToScale p = given;
  const Floats d;
  const hn::RebindToSigned<Floats> di;
  const auto one_back = hn::IndicesFromVec(d, hn::Iota(di, kLanes - 1));
  const float most_pair_sum = 16 + (static_cast<float>(p.words) / 6);
  const float share = 2.F / static_cast<float>(p.words);
  for (int64_t first = 0; first < p.rows; first += kLanes) {
    const int64_t last = std::min(first + kLanes, p.rows);
    Vector row_squares[kLanes];
    Vector row_pairs[kLanes];
    for (int64_t r = last - first; r < kLanes; ++r) row_squares[r] = row_pairs[r] = hn::Zero(d);
    for (int64_t r = first; r < last; ++r) {
      const float* from = p.from + (r * p.from_stride);
      float* to = p.to + (r * p.to_stride);
      Vector squares = hn::Zero(d);
      Vector pairs[3] = {squares, squares, squares};  // for each place in the pattern of three
      Vector before = squares;
      const auto add = [&](int64_t k, int64_t count, Vector& sum) HWY_ATTR {
        const Vector v = load(from + k, count) * load(p.factors + k);
        store(v, to + k);
        squares = hn::MulAdd(v, v, squares);
        sum = hn::MulAdd(v, hn::TwoTablesLookupLanes(d, before, v, one_back), sum);
        before = v;
      };
      int64_t k = 0;
      for (; k + (3 * kLanes) <= p.count; k += 3 * kLanes) {
#pragma unroll
        for (int i = 0; i < 3; ++i) [[clang::always_inline]]
          add(k + (i * kLanes), kLanes, pairs[i]);
      }
#pragma unroll
      for (int i = 0; i < 3; ++i, k += kLanes) {
        if (k < p.words) [[clang::always_inline]]
          add(k, std::max<int64_t>(p.count - k, 0), pairs[i]);
      }
      for (; k < p.words; k += kLanes) store(hn::Zero(d), to + k);
      Vector pair_sum = pairs[0] * load(kSeconds);
      for (int i = 1; i < 3; ++i) {
        pair_sum = hn::MulAdd(pairs[i], load(kSeconds + (i * kLanes % 3)), pair_sum);
      }
      row_squares[r - first] = squares;
      row_pairs[r - first] = pair_sum;
    }
    float mean_squares[kLanes];
    float pair_sums[kLanes];
    store(sums_of_lanes(row_squares) * splat(share), mean_squares);
    store(sums_of_lanes(row_pairs), pair_sums);
    for (int64_t r = first; r < last; ++r) {
      const float twice_mean_square = mean_squares[r - first];
      if (!(twice_mean_square > 0x1p-80F && twice_mean_square < 0x1p80F)) {
        p.scales[r] = {1, NAN};
        continue;
      }
      const int power = exponent_of(twice_mean_square) >> 1;
      // Two outliers side by side make a sum so large that it would round the other terms away.
      const float pair_sum = -pair_sums[r - first] * two_to(-2 * power);
      p.scales[r] = {two_to(power), std::abs(pair_sum) < most_pair_sum ? pair_sum : NAN};
      float* to = p.to + (r * p.to_stride);
      const Vector scale = splat(two_to(-power));
      for (int64_t k = 0; power != 0 && k < p.words; k += kLanes) {
        store(load(to + k) * scale, to + k);
      }
    }
  }
}

void gather_rows(const float* const* from, int64_t skip, int64_t rows, int64_t count, float* to,
                 int64_t to_stride) {
  for (int64_t r = 0; r < rows; ++r, to += to_stride) {
    const float* row = from[r] + skip;
    for_each_vector(count, [&](int64_t k, int64_t lanes)
                               HWY_ATTR { store(load(row + k, lanes), to + k, lanes); });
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
    const Vector size = column_sums(strip, depth, [&](Vector w, int64_t k) HWY_ATTR {
      return hn::Abs(w * splat(inverses[k]));
    });
    const Vector aim = hn::Max(size * splat(1.75F / live_rows), splat(kDeadColumn));
    const Vector undo = hn::And(aim, splat(INFINITY));  // keeps the exponent
    const Vector scale = splat(1) / undo;
    const Vector present = column_sums(strip, depth, [&](Vector w, int64_t k) HWY_ATTR {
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
