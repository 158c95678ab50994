#include "cpu/simd/rows.h"

#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"
#include "cpu/simd/lanes-inl.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// Adds up `term(index, count)` over a row's vectors lane by lane, in several chains to hide the
// latency. Lanes past the count are ignored.
template <class Term>
HWY_INLINE Vector sum_of(int64_t size, const Term& term) {
  constexpr int kChains = 4;
  const Floats d;
  Vector sums[kChains] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  int64_t first = 0;
  for (; first + (kChains * kLanes) <= size; first += kChains * kLanes) {
    unrolled<kChains>([&](int i)
                          INLINED { sums[i] = sums[i] + term(first + (i * kLanes), kLanes); });
  }
  for_each_vector(size - first, [&](int64_t i, int64_t count) INLINED {
    sums[0] = sums[0] + hn::IfThenElseZero(hn::FirstN(d, count), term(first + i, count));
  });
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

constexpr int kGroup = 4;  // rows whose lanes are reduced together

// Lane r of the result adds up `term(r, index, count)` over that row.
template <class Term>
HWY_INLINE Vector sums_of_rows(int64_t rows, int64_t size, const Term& term) {
  Vector sums[kGroup];
  for (int64_t r = rows; r < kGroup; ++r) sums[r] = splat(0);
  for (int64_t r = 0; r < rows; ++r) {
    sums[r] = sum_of(size, [&](int64_t i, int64_t count) INLINED { return term(r, i, count); });
  }
  return sums_of_lanes(sums);
}

// Writes e^(x - most), or for `log` just the difference, and gives the sum of the powers, lane by
// lane. A last part of a vector goes to `end`.
HWY_INLINE Vector exponentiate(const float* x, float most, int64_t size, bool log, float* y,
                               Vector& end) {
  constexpr int kChains = 4;
  auto sums = group_of<kChains>([](int /*i*/) INLINED { return splat(0); });
  int64_t first = 0;
  for (; first + (kChains * kLanes) <= size; first += kChains * kLanes) {
    const auto shifted = load_group<kChains>(x + first) - most;
    if (log) store_group(shifted, y + first);
    const auto powers = exp(shifted);
    if (!log) store_group(powers, y + first);
    sums = sums + powers;
  }
  Vector sum = (sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3]);
  for_each_vector(size - first, [&](int64_t i, int64_t lanes) INLINED {
    // Spare lanes hold zeros, whose powers could be slow denormals.
    const auto counts = hn::FirstN(Floats(), lanes);
    const Vector shifted = hn::IfThenElseZero(counts, load(x + first + i, lanes) - most);
    const Vector power = exp(shifted);
    end = log ? shifted : power;
    if (lanes == kLanes) store(end, y + first + i);
    sum = sum + hn::IfThenElseZero(counts, power);
  });
  return sum;
}

void softmax(const Rows& given, bool log) {
  constexpr int64_t kLongRow = 1024;  // several of which would leave the nearest cache
  const Floats d;
  const Rows rows = given;
  const int64_t group = rows.size < kLongRow ? kGroup : 1;
  for (int64_t first = 0; first < rows.count; first += group) {
    const int64_t count = HWY_MIN(group, rows.count - first);
    const auto x = [&](int64_t r) { return rows.x + ((first + r) * rows.x_stride); };
    const auto y = [&](int64_t r) { return rows.y + ((first + r) * rows.y_stride); };
    Vector peaks[kGroup];
    for (int64_t r = 0; r < kGroup; ++r) {
      Vector peak = splat(-INFINITY);
      for_each_vector(r < count ? rows.size : 0, [&](int64_t i, int64_t lanes) INLINED {
        peak = at_least(peak,
                        lanes == kLanes ? load(x(r) + i) : hn::LoadNOr(peak, d, x(r) + i, lanes));
      });
      peaks[r] = peak;
    }
    float most[kLanes];
    store(across_lanes(peaks, [](Vector a, Vector b) INLINED { return hn::Max(a, b); }), most);
    Vector ends[kGroup];  // as part of a vector would be slow to read back
    Vector parts[kGroup] = {};
    for (int64_t r = 0; r < count; ++r) {
      parts[r] = exponentiate(x(r), most[r], rows.size, log, y(r), ends[r]);
    }
    const Vector totals = sums_of_lanes(parts);
    float sums[kLanes];
    store(log ? totals : splat(1) / totals, sums);
    for (int64_t r = 0; r < count; ++r) {
      const Vector gain = splat(log ? 1 : sums[r]);
      const Vector shift = splat(log ? -std::log(sums[r]) : 0);
      for_each_vector(rows.size, [&](int64_t i, int64_t lanes) INLINED {
        store(hn::MulAdd(lanes == kLanes ? load(y(r) + i) : ends[r], gain, shift), y(r) + i, lanes);
      });
    }
  }
}

void softmax_columns(float* matrix, int64_t rows, int64_t columns, bool log) {
  for (float* top = matrix; top < matrix + columns; top += kLanes) {
    const auto at = [&](int64_t row) { return top + (row * kTurnedStride); };
    Vector most = load(top);
    for (int64_t r = 1; r < rows; ++r) most = at_least(most, load(at(r)));
    Vector sum = splat(0);
    for (int64_t r = 0; r < rows; ++r) {
      const Vector shifted = load(at(r)) - most;
      const Vector power = exp(shifted);
      store(log ? shifted : power, at(r));
      sum = sum + power;
    }
    float logs[kLanes];
    store(sum, logs);
    for (int64_t i = 0; log && i < std::min(kLanes, matrix + columns - top); ++i)
      logs[i] = std::log(logs[i]);
    const Vector term = log ? load(logs) : splat(1) / sum;
    for (int64_t r = 0; r < rows; ++r) store(log ? load(at(r)) - term : load(at(r)) * term, at(r));
  }
}

// The variance is taken about the mean, as the mean of the squares would lose it to a large mean.
void normalize(const Rows& given, float epsilon, bool centred, const Finish& given_finish) {
  const Rows rows = given;
  const Finish finish = given_finish;
  const hn::FixedTag<float, kGroup> few;
  const auto size = hn::Set(few, static_cast<float>(rows.size));
  for (int64_t first = 0; first < rows.count; first += kGroup) {
    const int64_t count = HWY_MIN(kGroup, rows.count - first);
    const auto read = [&](int64_t r, int64_t i, int64_t lanes) INLINED {
      return load(rows.x + ((first + r) * rows.x_stride) + i, lanes);
    };
    const auto mean_of = [&](const auto& term) INLINED {
      return hn::ResizeBitCast(few, sums_of_rows(count, rows.size, term)) / size;
    };
    float means[kGroup] = {};
    float gains[kGroup];
    if (centred) hn::StoreU(mean_of(read), few, means);
    const auto square = [&](int64_t r, int64_t i, int64_t lanes) INLINED {
      const Vector deviation = read(r, i, lanes) - splat(means[r]);
      return deviation * deviation;
    };
    hn::StoreU(hn::Set(few, 1) / hn::Sqrt(mean_of(square) + hn::Set(few, epsilon)), few, gains);
    for_each_vector(rows.size, [&](int64_t i, int64_t lanes) INLINED {
      const Vector gain = finish.gain != nullptr ? load(finish.gain + i, lanes) : splat(1);
      Vector tile[kGroup][1] = {};
      unrolled<kGroup>([&](int r) INLINED {
        if (r < count) tile[r][0] = (read(r, i, lanes) - splat(means[r])) * splat(gains[r]) * gain;
      });
      finish_tile(tile, finish, first, i, rows.y, rows.y_stride, count, lanes);
    });
  }
}

// Sums are taken about the first row, which a large mean shares.
void measure_columns(const Rows& given) {
  const Rows rows = given;
  const Vector share = splat(1 / static_cast<float>(rows.count));
  for_each_vector(rows.size, [&](int64_t i, int64_t lanes) INLINED {
    const Vector origin = load(rows.x + i, lanes);
    Vector sum = splat(0);
    Vector squares = sum;
    for (int64_t r = 1; r < rows.count; ++r) {
      const float* x = rows.x + (r * rows.x_stride) + i;
      __builtin_prefetch(x + (2 * kPanelWidth));
      const Vector deviation = load(x, lanes) - origin;
      sum = sum + deviation;
      squares = hn::MulAdd(deviation, deviation, squares);
    }
    const Vector offset = sum * share;
    store(origin + offset, rows.y + i, lanes);
    store(at_least(hn::NegMulAdd(offset, offset, squares * share), splat(0)),
          rows.y + rows.y_stride + i, lanes);
  });
}

template <int kColumns>
void multiply_narrow(const Product& p) {
  constexpr int kRows = HWY_REGISTERS >= 32 || kColumns <= 2 ? 4 : 2;
  for (int64_t row = 0; row < p.rows; row += kRows) {
    Vector sums[kRows][kColumns] = {};
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const float* a[kRows];
      unrolled<kRows>([&](int r) {
        const int64_t i = HWY_MIN(row + r, p.rows - 1);
        a[r] = p.a_table != nullptr ? p.a_table[(segment * p.rows) + i] + p.a_skip
                                    : p.a + (i * p.a_row_stride);
      });
      const float* b = p.b + (segment * p.depth);
      for_each_vector(p.depth, [&](int64_t k, int64_t lanes) INLINED {
        unrolled<kColumns>([&](int n) INLINED {
          const Vector w = load(b + (n * p.b_panel_stride) + k, lanes);
          unrolled<kRows>([&](int r) INLINED {
            sums[r][n] = hn::MulAdd(load(a[r] + k, lanes), w, sums[r][n]);
          });
        });
      });
    }
    Vector tile[kRows][1] = {};
    unrolled<kRows>([&](int r) INLINED {
      unrolled<kColumns>([&](int n) INLINED {
        tile[r][0] = hn::IfThenElse(hn::FirstN(Floats(), n), tile[r][0],
                                    hn::SumOfLanes(Floats(), sums[r][n]));
      });
    });
    finish_tile(tile, p.finish, row, 0, p.c, p.c_row_stride, p.rows - row, kColumns);
  }
}

void narrow_product(const Product& p) {
  static constexpr std::array<ProductFunction, kMostNarrowColumns> kByColumns{
      multiply_narrow<1>, multiply_narrow<2>, multiply_narrow<3>, multiply_narrow<4>};
  kByColumns[p.columns - 1](p);
}

RowFunctions pick_rows() {
  return {softmax, softmax_columns, normalize, measure_columns, narrow_product};
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_rows);
RowFunctions row_functions() { return HWY_DYNAMIC_DISPATCH(pick_rows)(); }

}  // namespace ingot::cpu
#endif
