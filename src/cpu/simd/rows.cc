#include "cpu/simd/rows.h"

#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// Adds up `term(index, count)` over a row's vectors, in several chains to hide the latency. Lanes
// past the count are ignored.
template <class Term>
HWY_INLINE float sum_of(int64_t size, const Term& term) {
  constexpr int kChains = 4;
  const Floats d;
  Vector sums[kChains] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  int64_t first = 0;
  for (; first + (kChains * kLanes) <= size; first += kChains * kLanes) {
    unrolled<kChains>([&](int i) HWY_ATTR {
      [[clang::always_inline]] sums[i] = sums[i] + term(first + (i * kLanes), kLanes);
    });
  }
  for_each_vector(size - first, [&](int64_t i, int64_t count) HWY_ATTR {
    [[clang::always_inline]] sums[0] =
        sums[0] + hn::IfThenElseZero(hn::FirstN(d, count), term(first + i, count));
  });
  return hn::ReduceSum(d, (sums[0] + sums[1]) + (sums[2] + sums[3]));
}

void softmax(const Rows& rows, bool log) {
  const Floats d;
  for (int64_t r = 0; r < rows.count; ++r) {
    const float* x = rows.x + (r * rows.x_stride);
    float* y = rows.y + (r * rows.y_stride);
    Vector most = splat(-INFINITY);
    for_each_vector(rows.size, [&](int64_t i, int64_t count) HWY_ATTR {
      most = at_least(most, count == kLanes ? load(x + i) : hn::LoadNOr(most, d, x + i, count));
    });
    most = hn::MaxOfLanes(d, most);
    const float sum = sum_of(rows.size, [&](int64_t i, int64_t count) HWY_ATTR {
      const Vector shifted = load(x + i, count) - most;
      const Vector weight = exp(d, shifted);
      store(log ? shifted : weight, y + i, count);
      return weight;
    });
    const Vector gain = splat(log ? 1 : 1 / sum);
    const Vector shift = splat(log ? -std::log(sum) : 0);
    for_each_vector(rows.size, [&](int64_t i, int64_t count) HWY_ATTR {
      store(hn::MulAdd(load(y + i, count), gain, shift), y + i, count);
    });
  }
}

// The variance is taken about the mean, as the mean of the squares would lose it to a large mean.
void normalize(const Rows& given, float epsilon, bool centred, const Finish& given_finish) {
  constexpr int64_t kGroup = 4;  // rows whose sums overlap in time
  const Rows rows = given;
  const Finish finish = given_finish;
  const auto size = static_cast<float>(rows.size);
  for (int64_t first = 0; first < rows.count; first += kGroup) {
    const int64_t count = HWY_MIN(kGroup, rows.count - first);
    const auto read = [&](int64_t r, int64_t i, int64_t lanes) HWY_ATTR {
      return load(rows.x + ((first + r) * rows.x_stride) + i, lanes);
    };
    float means[kGroup] = {};
    float gains[kGroup];
    for (int64_t r = 0; centred && r < count; ++r) {
      means[r] =
          sum_of(rows.size, [&](int64_t i, int64_t n) HWY_ATTR { return read(r, i, n); }) / size;
    }
    for (int64_t r = 0; r < count; ++r) {
      const float squares = sum_of(rows.size, [&](int64_t i, int64_t lanes) HWY_ATTR {
        const Vector deviation = read(r, i, lanes) - splat(means[r]);
        return deviation * deviation;
      });
      gains[r] = 1 / std::sqrt((squares / size) + epsilon);
    }
    for_each_vector(rows.size, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const Vector gain = finish.gain != nullptr ? load(finish.gain + i, lanes) : splat(1);
      Vector tile[kGroup][1] = {};
      unrolled<kGroup>([&](int r) HWY_ATTR {
        if (r < count) tile[r][0] = (read(r, i, lanes) - splat(means[r])) * splat(gains[r]) * gain;
      });
      finish_tile(tile, finish, first, i, rows.y, rows.y_stride, count, lanes);
    });
  }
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
      for_each_vector(p.depth, [&](int64_t k, int64_t lanes) HWY_ATTR {
        unrolled<kColumns>([&](int n) HWY_ATTR {
          const Vector w = load(b + (n * p.b_panel_stride) + k, lanes);
          unrolled<kRows>([&](int r) HWY_ATTR {
            sums[r][n] = hn::MulAdd(load(a[r] + k, lanes), w, sums[r][n]);
          });
        });
      });
    }
    Vector tile[kRows][1] = {};
    unrolled<kRows>([&](int r) HWY_ATTR {
      unrolled<kColumns>([&](int n) HWY_ATTR {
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

RowFunctions pick_rows() { return {softmax, normalize, narrow_product}; }

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_rows);
RowFunctions row_functions() { return HWY_DYNAMIC_DISPATCH(pick_rows)(); }

}  // namespace ingot::cpu
#endif
