// The register tile behind every float32 matrix product.
#include <algorithm>
#include <array>
#include <utility>

#include "core/checked.h"
#include "cpu/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// A tile takes three quarters of the registers. Without fused multiply-add it needs one more free.
constexpr int kMostVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int most_rows(int vectors) {
  if (HWY_REGISTERS >= 32) return vectors <= 2 ? 8 : 6;
  return HWY_NATIVE_FMA ? 6 : 4;
}

// Columns that are as many as a tile's.
struct Strip {
  int64_t column = 0;
  int64_t last_lanes = 0;
  const float* b = nullptr;
  // Each step along k fetches from here and moves on, so that the tiles share the next strip
  // evenly.
  const char* ahead = nullptr;
  int64_t ahead_step = 0;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Product& p, Strip& strip, int64_t row, int64_t tiles) {
  const int64_t panel_stride = p.b_panel_stride;
  const auto place = [&](int v) {
    return (v * kLanes / kPanelWidth * panel_stride) + (v * kLanes % kPanelWidth);
  };
  const char* ahead = strip.ahead;
  for (; tiles != 0; --tiles, row += kRows) {
    Vector sums[kRows][kVectors];
    unrolled<kRows>([&](int r) HWY_ATTR {
      unrolled<kVectors>([&](int v) HWY_ATTR { sums[r][v] = hn::Zero(Floats()); });
    });
    if (p.accumulates) {
      unrolled<kRows>([&](int r) HWY_ATTR {
        const float* c = p.c + ((row + r) * p.c_row_stride) + strip.column;
        unrolled<kVectors>([&](int v) HWY_ATTR {
          sums[r][v] = load(c + (v * kLanes), v == kVectors - 1 ? strip.last_lanes : kLanes);
        });
      });
    }
    const float* b = strip.b;
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const float* a[kRows];
      if (p.a_table != nullptr) {
        unrolled<kRows>([&](int r) { a[r] = p.a_table[(segment * p.rows) + row + r] + p.a_skip; });
      } else {
        unrolled<kRows>([&](int r) { a[r] = p.a + ((row + r) * p.a_row_stride); });
      }
      const int64_t end = p.depth * p.a_depth_stride;
#pragma clang loop unroll(disable)  // unrolled, it spills the sums
      for (int64_t k = 0; k != end; k += p.a_depth_stride) {
        Vector weights[kVectors];
        unrolled<kVectors>([&](int v) HWY_ATTR {
          weights[v] = load(b + place(v));
          if (v * kLanes % kPanelWidth == 0) __builtin_prefetch(ahead + (place(v) * 4), 0, 2);
        });
        unrolled<kRows>([&](int r) HWY_ATTR {
          const Vector x = splat(a[r][k]);
          unrolled<kVectors>([&](int v)
                                 HWY_ATTR { sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]); });
        });
        b += p.b_depth_stride;
        ahead += strip.ahead_step;
      }
    }
    finish_tile(sums, p.finish, row, strip.column, p.c, p.c_row_stride, kRows, strip.last_lanes);
  }
  strip.ahead = ahead;
}

template <int kVectors>
void multiply_strip(const Product& p, Strip strip) {
  static constexpr auto kByRows = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_tiles<kLess + 1, kVectors>...};
  }(std::make_integer_sequence<int, most_rows(kVectors)>());

  // The last few tiles share the shortfall, as a tile of one or two rows would be slow.
  constexpr int64_t kRows = most_rows(kVectors);
  const int64_t tiles = ceil_div(p.rows, kRows);
  int64_t rows = kRows;
  while (tiles * (rows - 1) >= p.rows) --rows;
  const int64_t tall = p.rows - (tiles * (rows - 1));
  constexpr int64_t kLine = kPanelWidth * sizeof(float);
  if (strip.ahead == nullptr) {
    strip.ahead = reinterpret_cast<const char*>(strip.b);
  } else {
    strip.ahead_step = ceil_div(kLine, tiles);
  }
  kByRows[rows - 1](p, strip, 0, tall);
  if (tall != tiles) kByRows[rows - 2](p, strip, tall * rows, tiles - tall);
}

void multiply(const Product& p) {
  static constexpr auto kByVectors = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_strip<kLess + 1>...};
  }(std::make_integer_sequence<int, kMostVectors>());

  const auto panel_at = [&](int64_t column) {
    return p.b + (column / kPanelWidth * p.b_panel_stride) + (column % kPanelWidth);
  };
  for (int64_t column = 0; column < p.columns;) {
    const int64_t left = ceil_div(p.columns - column, kLanes);
    const bool evens_out = kLanes == kPanelWidth && (left == 5 || left == 6);
    const int64_t vectors = evens_out ? 3 : std::min<int64_t>(left, kMostVectors);
    const int64_t next = column + (vectors * kLanes);
    const float* ahead = next < p.columns && p.next_b != nullptr ? panel_at(next) : p.next_b;
    kByVectors[vectors - 1](p, {column, p.columns - next + kLanes, panel_at(column),
                                reinterpret_cast<const char*>(ahead)});
    column = next;
  }
}

int64_t spin_arithmetic() {
  constexpr int kSums = most_rows(kMostVectors) * kMostVectors;
  constexpr int64_t kSteps = 400'000;
  volatile float opaque = 0;
  const Vector x = splat(opaque);
  Vector sums[kSums];
  unrolled<kSums>([&](int i) HWY_ATTR { sums[i] = splat(opaque); });
  for (int64_t step = 0; step < kSteps; ++step) {
    unrolled<kSums>([&](int i) HWY_ATTR { sums[i] = hn::MulAdd(sums[i], x, x); });
  }
  unrolled<kSums>([&](int i) HWY_ATTR { opaque = hn::ReduceSum(Floats(), sums[i]); });
  return 2 * kSteps * kSums * kLanes;
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(multiply);
HWY_EXPORT(spin_arithmetic);

ProductFunction product_function() { return HWY_DYNAMIC_POINTER(multiply); }
int64_t multiply_in_registers() { return HWY_DYNAMIC_DISPATCH(spin_arithmetic)(); }

}  // namespace ingot::cpu
#endif
