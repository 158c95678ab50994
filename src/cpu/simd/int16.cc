// Scales operands and rounds them to 16-bit integers: see cpu/scaling.h.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "cpu/scaling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/int16.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"
#include "cpu/simd/scaling-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// Rounding adds at most 28 to a norm, and the root of 2^31 is 46,340.
constexpr float kMostNorm = 46000;
constexpr float kMostSize = 16383;
constexpr float kLeastStep = 0x1p-126F;  // so that its inverse is finite

// What the integer 1 stands for, in numbers with these sums of squares and largest sizes.
HWY_INLINE Vector step_for(Vector squares, Vector peak) {
  return hn::Max(hn::Sqrt(squares) * splat(1 / kMostNorm), peak * splat(1 / kMostSize));
}

HWY_INLINE auto is_in_range(Vector squares) {
  return hn::And(hn::Gt(squares, splat(0x1p-90F)), hn::Lt(squares, splat(INFINITY)));
}

// The low half of each word is the product, rounded.
HWY_INLINE WordVector nearest(Vector v, Vector gain) {
  return hn::BitCast(Words(), hn::MulAdd(v, gain, splat(kRounder)));
}

// The step of a row whose squares leave the range of floats, and -1 for one with infinities.
float unusual_step(const RowsToScale& p, int64_t row) {
  double squares = 0;
  double peak = 0;
  for (int64_t k = 0; k < p.count; ++k) {
    const double v = p.from[(row * p.from_stride) + k] * p.factors[k];
    squares += v * v;
    peak = std::max(peak, std::abs(v));
  }
  if (!std::isfinite(squares)) return std::isnan(squares) ? NAN : -1;
  return static_cast<float>(
      std::max<double>({std::sqrt(squares) / kMostNorm, peak / kMostSize, kLeastStep}));
}

// Calls `body(word, low, high)` for each two vectors of a row, times their factors.
template <class Body>
HWY_INLINE void for_each_pair(const RowsToScale& p, int64_t row, const Body& body) {
  const float* from = p.from + (row * p.from_stride);
  const auto read = [&](int64_t k, int64_t count)
                        INLINED { return load(from + k, count) * load(p.factors + k, count); };
  int64_t k = 0;
  for (; k + (2 * kLanes) <= p.count; k += 2 * kLanes) {
    body(k / 2, read(k, kLanes), read(k + kLanes, kLanes));
  }
  for (; k < p.count; k += 2 * kLanes) {
    body(k / 2, read(k, p.count - k), read(k + kLanes, std::max<int64_t>(p.count - k - kLanes, 0)));
  }
}

// Of a row that comes one vector after another.
struct PairSum {
  WordVector lanes;
  WordVector before;

  HWY_INLINE PairSum() : lanes(hn::Zero(Words())), before(lanes) {}
  HWY_INLINE void add(WordVector words, hn::Mask<Words> is_second) {
    if constexpr (kMayHaveVnni) {  // no other target multiplies in pairs
      lanes = add_short_products<false>(lanes, hn::IfThenElseZero(is_second, words),
                                        one_back(std::exchange(before, words), words));
    }
  }
};

// Writes `convert` of each element. Returns lanes that add up to the row's pair sum.
template <class Convert>
HWY_INLINE WordVector round_row(const RowsToScale& p, int64_t row, const Convert& convert) {
  const Words d;
  float* to = p.to + (row * p.to_stride);
  PairSum pairs;
  PairSeconds seconds;
  const auto whole = [&](Vector v) INLINED { return as_lanes<uint32_t>(convert(v)); };
  for_each_pair(p, row, [&](int64_t word, Vector low, Vector high) INLINED {
    const WordVector words = hn::BitCast(
        d, hn::OrderedTruncate2To(hn::Repartition<uint16_t, Words>(), whole(low), whole(high)));
    store(hn::BitCast(Floats(), words), to + word);
    pairs.add(words, seconds.next());
  });
  for (int64_t word = ceil_div(p.count, 2 * kLanes) * kLanes; word < p.words; word += kLanes) {
    store(splat(0), to + word);
  }
  return pairs.lanes;
}

constexpr int kRows = kLanes / 2;  // at a time, whose RowScales fill a vector

HWY_INLINE void copy_group(const RowsToScale& p, int64_t first, int64_t rows) {
  PairSum pairs[kRows];
  PairSeconds seconds;
  const auto copy = [&](int64_t k, int64_t lanes) INLINED {
    const auto is_second = seconds.next();
    unrolled<kRows>([&](int r) INLINED {
      if (r >= rows) return;
      const Vector v =
          lanes == 0 ? splat(0) : load(p.from + ((first + r) * p.from_stride) + k, lanes);
      store(v, p.to + ((first + r) * p.to_stride) + k);
      if (lanes != 0) pairs[r].add(as_words(v), is_second);
    });
  };
  for_each_vector(p.count / 2, copy);
  for (int64_t k = round_up(p.count / 2, kLanes); k < p.words; k += kLanes) copy(k, 0);
  WordVector lanes[kRows];
  unrolled<kRows>([&](int r) INLINED { lanes[r] = pairs[r].lanes; });
  store(hn::InterleaveWholeLower(Floats(), splat(1), as_floats(hn::Neg(sums_of_lanes(lanes)))),
        &p.scales[first].inverse, 2 * rows);
}

void copy_rows(const RowsToScale& given) {
  const RowsToScale p = given;
  int64_t row = 0;
  for (; row + kRows <= p.rows; row += kRows) copy_group(p, row, kRows);
  if (row != p.rows) copy_group(p, row, p.rows - row);
}

void round_rows(const RowsToScale& given) {
  const RowsToScale p = given;
  const Floats d;
  for (int64_t first = 0; first < p.rows; first += kLanes) {
    const int64_t rows = std::min(kLanes, p.rows - first);
    Vector squares[kLanes];
    Vector peaks[kLanes];
    WordVector pairs[kLanes];
    for (int64_t r = rows; r < kLanes; ++r) {
      squares[r] = peaks[r] = hn::Zero(d);
      pairs[r] = hn::Zero(Words());
    }
    for (int64_t r = 0; r < rows; ++r) {
      Vector sum = hn::Zero(d);
      Vector peak = sum;
      for_each_pair(p, first + r, [&](int64_t /*word*/, Vector low, Vector high) INLINED {
        sum = sum + hn::MulAdd(low, low, high * high);
        peak = hn::Max(peak, hn::Max(hn::Abs(low), hn::Abs(high)));
      });
      squares[r] = sum;
      peaks[r] = peak;
    }
    const Vector sum = sums_of_lanes(squares);
    const Vector peak =
        across_lanes(peaks, [](Vector a, Vector b) INLINED { return hn::Max(a, b); });
    const auto is_usual = hn::Or(is_in_range(sum), hn::Eq(sum + peak, splat(0)));
    float steps[kLanes];
    float gains[kLanes];
    store(hn::IfThenElse(is_usual, step_for(sum, peak), splat(NAN)), steps);
    for (int64_t r = 0; !hn::AllTrue(d, is_usual) && r < rows; ++r) {
      if (std::isnan(steps[r])) steps[r] = unusual_step(p, first + r);
    }
    store(splat(1) / hn::Max(load(steps), splat(kLeastStep)), gains);

    for (int64_t r = 0; r < rows; ++r) {
      const Vector gain = splat(gains[r]);
      const auto sign_if_infinite = [](Vector v) INLINED {
        return nearest(hn::IfThenElseZero(hn::IsInf(v), hn::CopySignToAbs(splat(1), v)), splat(1));
      };
      pairs[r] = HWY_UNLIKELY(steps[r] < 0)
                     ? round_row(p, first + r, sign_if_infinite)
                     : round_row(p, first + r, [&](Vector v) INLINED { return nearest(v, gain); });
    }
    float pair_sums[kLanes];
    store(hn::BitCast(d, hn::Neg(sums_of_lanes(pairs))), pair_sums);
    for (int64_t r = 0; r < rows; ++r) p.scales[first + r] = {steps[r], pair_sums[r]};
  }
}

// Writes a vector's columns of a block of weights, whose row k is `whole(k)`.
template <class Whole>
HWY_INLINE void write_strip(const Whole& whole, Vector step, float* to, int64_t words) {
  const auto write = [&](int64_t i) INLINED {
    const auto low = as_lanes<int16_t>(whole(2 * i));
    const auto high = as_lanes<int16_t>(hn::ShiftLeft<16>(whole((2 * i) + 1)));
    store(hn::BitCast(Floats(), hn::OddEven(high, low)), to + (i * kPanelWidth));
    return hn::BitCast(Words(), hn::OddEven(high, low));
  };
  WordVector pair_sum = hn::Zero(Words());
  for (int64_t i = 0; i < words; i += 3) {
    const WordVector first = write(i);
    pair_sum = add_short_products<false>(pair_sum, first, write(i + 1));
    write(i + 2);
  }
  store(hn::BitCast(Floats(), pair_sum), to + (words * kPanelWidth));
  store(step, to + ((words + 1) * kPanelWidth));
}

void round_columns(const Block& given, int64_t count, int64_t columns, float* weights,
                   const ScaledLayout& layout) {
  const int64_t stride = given.row_stride;
  for (int64_t n = 0; n < columns; n += kLanes) {
    const float* from = given.row<float>(0) + n;
    Vector squares = splat(0);
    Vector peak = squares;
    for (int64_t k = 0; k < count; k += 2) {
      const Vector first = load(from + (k * stride));
      const Vector second = k + 1 < count ? load(from + ((k + 1) * stride)) : splat(0);
      squares = squares + hn::MulAdd(first, first, second * second);
      peak = hn::Max(peak, hn::Max(hn::Abs(first), hn::Abs(second)));
    }
    // Where the squares leave the range of floats, the peak bounds the norm.
    const Vector bound = peak * splat(std::sqrt(std::max<float>(count, 8)) / kMostNorm);
    const Vector step = hn::IfThenElse(
        is_in_range(squares), step_for(squares, peak),
        hn::IfThenElse(hn::IsNaN(squares), squares, hn::Max(bound, splat(kLeastStep))));
    const Vector gain = splat(1) / step;
    const auto whole = [&](int64_t k) INLINED {
      return k < count ? nearest(load(from + (k * stride)), gain) : hn::Zero(Words());
    };
    write_strip(whole, step, weights + strip_at(n, layout.panel_stride()), layout.block_words);
  }
}

// Each row is divided by its size, which moves what the weights ignore out of the input's range.
bool round_weights(const float* from, int64_t from_stride, int64_t count, float* weights,
                   const ScaledLayout& layout, int64_t block) {
  constexpr float kLeastFactor = 0x1p-60F;
  constexpr float kLeastDensity = 0.2F;
  const Floats d;
  const Words di;
  float* factors = weights + layout.factors(block);
  if (!measure_rows(from, from_stride, count, layout, factors)) return false;
  float inverses[ScaledLayout::kMostDepth];
  for (int64_t k = 0; k < count; ++k) {
    if (factors[k] != 0) factors[k] = std::max(factors[k], kLeastFactor);
    inverses[k] = factors[k] != 0 ? 1 / factors[k] : 0;
  }

  Vector present = hn::Zero(d);
  int64_t live_columns = 0;
  for (int64_t n = 0; n < layout.panels * kPanelWidth; n += kLanes) {
    const float* strip = from + strip_at(n, from_stride);
    float* to = weights + (block * layout.block_stride()) + strip_at(n, layout.panel_stride());
    Vector peak = hn::Zero(d);
    present = present + column_sums(strip, count, [&](Vector w, int64_t k) INLINED {
                peak = hn::Max(peak, hn::Abs(w * splat(inverses[k])));
                return hn::IfThenElseZero(hn::Ne(w, splat(0)), splat(1));
              });
    live_columns += hn::CountTrue(d, hn::Gt(peak, splat(0)));
    const Vector shrink = splat(1) / hn::Max(peak, splat(0x1p-100F));
    const Vector squares = column_sums(strip, count, [&](Vector w, int64_t k) INLINED {
      w = w * splat(inverses[k]) * shrink;
      return w * w;
    });
    const Vector step = hn::Max(step_for(squares, peak * shrink) / shrink, splat(kLeastStep));
    const Vector gain = splat(1) / step;
    // No weight rounds to zero, so that an infinite input gives what it would in floats.
    const auto whole = [&](int64_t k) INLINED {
      if (k >= count) return hn::Zero(di);
      const Vector w = load(strip + (k * kPanelWidth));
      const Vector size = hn::Max(hn::Abs(w * splat(inverses[k]) * gain), splat(1));
      return nearest(hn::IfThenElseZero(hn::Ne(w, splat(0)), hn::CopySignToAbs(size, w)), splat(1));
    };
    write_strip(whole, step, to, layout.block_words);
  }
  const auto live_rows = std::count_if(factors, factors + count, [](float f) { return f != 0; });
  return hn::ReduceSum(d, present) >= kLeastDensity * static_cast<float>(live_rows * live_columns);
}

bool copy_weights(const float* from, int64_t from_stride, int64_t count, float* weights,
                  const ScaledLayout& layout, int64_t block) {
  std::fill(weights + layout.factors(block), weights + layout.factors(block + 1), 1.F);
  for (int64_t n = 0; n < layout.panels * kPanelWidth; n += kLanes) {
    const float* strip = from + strip_at(n, from_stride);
    const auto whole = [&](int64_t k) INLINED {
      return k < count ? nearest(load(strip + (k * kPanelWidth)), splat(1)) : hn::Zero(Words());
    };
    write_strip(whole, splat(1),
                weights + (block * layout.block_stride()) + strip_at(n, layout.panel_stride()),
                layout.block_words);
  }
  return true;
}

ScalingFunctions pick_exact() {
  return {copy_rows, copy_weights, integer_product_function(Word::Shorts)};
}
RoundingFunction pick_column_rounding() { return round_columns; }
ScalingFunctions pick_int16() {
  return {round_rows, round_weights, integer_product_function(Word::Shorts)};
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_column_rounding);
RoundingFunction column_rounding_function() { return HWY_DYNAMIC_DISPATCH(pick_column_rounding)(); }

HWY_EXPORT(pick_exact);
ScalingFunctions exact_functions() { return HWY_DYNAMIC_DISPATCH(pick_exact)(); }

HWY_EXPORT(pick_int16);
ScalingFunctions int16_functions() { return HWY_DYNAMIC_DISPATCH(pick_int16)(); }

}  // namespace ingot::cpu
#endif
