#include "cpu/balance.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/balance.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE float two_to(int power) { return std::bit_cast<float>((power + 127) << 23); }
HWY_INLINE int exponent_of(float positive) { return (std::bit_cast<int>(positive) >> 23) - 127; }

void balance_rows(const RowsToBalance& given) {
  constexpr int64_t kGroup = 8;  // rows whose sums overlap in time
  static constexpr float kSeconds[] = {0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0};
  const RowsToBalance p = given;
  const Floats d;
  const hn::RebindToSigned<Floats> di;
  const auto one_back = hn::IndicesFromVec(d, hn::Iota(di, kLanes - 1));
  const float most_pair_sum = 16 + (static_cast<float>(p.depth) / 6);
  const float share = 2.F / static_cast<float>(p.depth);
  for (int64_t first = 0; first < p.rows; first += kGroup) {
    const int64_t last = std::min(first + kGroup, p.rows);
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
        if (k < p.depth) [[clang::always_inline]]
          add(k, std::max<int64_t>(p.count - k, 0), pairs[i]);
      }
      for (; k < p.depth; k += kLanes) store(hn::Zero(d), to + k);
      Vector pair_sum = pairs[0] * load(kSeconds);
      for (int i = 1; i < 3; ++i) {
        pair_sum = hn::MulAdd(pairs[i], load(kSeconds + (i * kLanes % 3)), pair_sum);
      }
      p.scales[r] = {hn::ReduceSum(d, squares), hn::ReduceSum(d, pair_sum)};
    }
    for (int64_t r = first; r < last; ++r) {
      const float twice_mean_square = p.scales[r].inverse * share;
      if (!(twice_mean_square > 0x1p-80F && twice_mean_square < 0x1p80F)) {
        p.scales[r] = {1, NAN};
        continue;
      }
      const int power = exponent_of(twice_mean_square) >> 1;
      // Two outliers side by side make a sum so large that it would round the other terms away.
      const float pair_sum = -p.scales[r].pair_sum * two_to(-2 * power);
      p.scales[r] = {two_to(power), std::abs(pair_sum) < most_pair_sum ? pair_sum : NAN};
      float* to = p.to + (r * p.to_stride);
      const Vector scale = splat(two_to(-power));
      for (int64_t k = 0; power != 0 && k < p.depth; k += kLanes) {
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

// Sizes are means of absolute values, which neither overflow nor follow a few outliers.
bool balance_weights(float* weights, const BalancedLayout& layout, int64_t block) {
  constexpr float kDeadColumn = 0x1p-90F;
  constexpr float kDeadRow = 0x1p-30F;
  constexpr float kAsGoodAsZero = 0x1p-8F;
  const Floats d;
  const int64_t depth = layout.block_depth;
  const auto for_each_strip = [&](const auto& body) HWY_ATTR {
    for (int64_t n = 0; n < layout.panels * kPanelWidth; n += kLanes) {
      body(weights + (n / kPanelWidth * layout.panel_stride()) + (block * layout.block_stride()) +
           (n % kPanelWidth));
    }
  };
  const auto column_sums = [&](float* strip, const auto& term) HWY_ATTR {
    Vector sums[3] = {hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int64_t k = 0; k < depth; k += 3) {
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        [[clang::always_inline]] sums[i] =
            sums[i] + term(load(strip + ((k + i) * kPanelWidth)), k + i);
      }
    }
    return sums[0] + sums[1] + sums[2];
  };

  // The size of each row, with all columns counting alike.
  HWY_ALIGN float row_sizes[BalancedLayout::kMostDepth][kLanes];
  std::fill_n(row_sizes[0], depth * kLanes, 0.F);
  bool is_sound = true;
  for_each_strip([&](float* strip) HWY_ATTR {
    const Vector size =
        column_sums(strip, [](Vector w, int64_t /*k*/) HWY_ATTR { return hn::Abs(w); });
    is_sound = is_sound && hn::AllTrue(d, hn::Lt(size, splat(0x1p60F)));
    const Vector share = hn::IfThenElseZero(hn::Gt(size, splat(kDeadColumn)), splat(1) / size);
    for (int64_t k = 0; k < depth; ++k) {
      store(hn::MulAdd(hn::Abs(load(strip + (k * kPanelWidth))), share, load(row_sizes[k])),
            row_sizes[k]);
    }
  });
  float* factors = weights + layout.factors(block);
  std::fill_n(factors, round_up(depth, kPanelWidth), 0.F);
  for (int64_t k = 0; k < depth; ++k) factors[k] = hn::ReduceSum(d, load(row_sizes[k]));
  const float largest = *std::max_element(factors, factors + depth);
  if (!is_sound || largest == 0) return false;

  // Factors are at most 1, so they overflow nothing. Their signs vary, so that the pairs of an
  // input that is all positive do not add up to something large.
  float inverses[BalancedLayout::kMostDepth];
  float live_rows = 0;
  for (int64_t k = 0; k < depth; ++k) {
    const float size = factors[k] / largest;
    live_rows += size > kDeadRow ? 1 : 0;
    const float sign = (std::popcount(static_cast<uint32_t>(k * 0x9e3779b1U)) & 1) != 0 ? -1 : 1;
    factors[k] = sign * two_to(exponent_of(std::max(size, kDeadRow) * 1.41F));
    inverses[k] = 1 / factors[k];
  }

  for_each_strip([&](float* strip) HWY_ATTR {
    const Vector size = column_sums(
        strip, [&](Vector w, int64_t k) HWY_ATTR { return hn::Abs(w * splat(inverses[k])); });
    const Vector aim = hn::Max(size * splat(1.75F / live_rows), splat(kDeadColumn));
    const Vector undo = hn::And(aim, splat(INFINITY));  // keeps the exponent
    const Vector scale = splat(1) / undo;
    const Vector present = column_sums(strip, [&](Vector w, int64_t k) HWY_ATTR {
      w = w * splat(inverses[k]) * scale;
      store(w, strip + (k * kPanelWidth));
      return hn::IfThenElseZero(hn::Gt(hn::Abs(w), splat(kAsGoodAsZero)), splat(1));
    });
    const auto is_sparse =
        hn::And(hn::Gt(aim, splat(kDeadColumn)), hn::Le(present, splat(0.85F * live_rows)));
    is_sound = is_sound && hn::AllFalse(d, is_sparse);
    Vector pair_sum = hn::Zero(d);
    for (int64_t k = 0; k < depth; k += 3) {
      pair_sum = hn::MulAdd(load(strip + (k * kPanelWidth)), load(strip + ((k + 1) * kPanelWidth)),
                            pair_sum);
    }
    store(pair_sum, strip + (depth * kPanelWidth));
    store(hn::IfThenZeroElse(hn::Eq(size, splat(0)), undo), strip + ((depth + 1) * kPanelWidth));
  });
  return is_sound;
}

BalanceFunctions pick_balance() { return {balance_rows, gather_rows, balance_weights}; }

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_balance);
BalanceFunctions balance_functions() { return HWY_DYNAMIC_DISPATCH(pick_balance)(); }

}  // namespace ingot::cpu
#endif
