// The register tile behind every float32 matrix product.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/checked.h"
#include "cpu/backend.h"
#include "cpu/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// A tile takes three quarters of the registers, or fewer if it needs room for sums of pairs or for
// products that are not fused.
constexpr int most_vectors(Pairing pairing) {
  if (HWY_REGISTERS < 32 || pairing == Pairing::FromMemory) return 2;
  return pairing == Pairing::None ? 4 : 3;
}
constexpr int most_rows(int vectors) {
  if (HWY_REGISTERS >= 32) return vectors <= 2 ? 8 : 6;
  return HWY_NATIVE_FMA ? 6 : 4;
}
constexpr int64_t steps_at_once(Pairing pairing) { return pairing == Pairing::None ? 1 : 3; }

constexpr int64_t kLine = kPanelWidth * sizeof(float);

// Columns that are as many as a tile's.
struct Strip {
  int64_t column = 0;
  int64_t last_lanes = 0;
  const float* b = nullptr;
  // Each step along k fetches from here and moves on, so that the tiles share the next strip.
  const char* ahead = nullptr;
  int64_t ahead_step = 0;
};

#if HWY_TARGET <= HWY_AVX3
// The broadcast must be part of each instruction. The compiler would do it once, on its own, and on
// Zen 4 that takes the very pipes that the additions need.
HWY_INLINE Vector add_from_memory(Vector v, const float& x) {
  asm volatile("vaddps %2%{1to16%}, %1, %0" : "=v"(v.raw) : "v"(v.raw), "m"(x));
  return v;
}
HWY_INLINE void add_product_from_memory(Vector& sum, Vector v, const float& x) {
  asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(v.raw), "m"(x));
}
HWY_INLINE void add_product_in_order(Vector& sum, Vector a, Vector b) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}
#endif

// Three steps along k in two multiplications: (a0 + b1)(a1 + b0) + a2 b2.
template <Pairing kPairing, int kVectors>
HWY_INLINE void add_triple(const float* a, const Vector (&b)[3][kVectors],
                           Vector (&sums)[kVectors]) {
  constexpr bool kFromMemory = kPairing == Pairing::FromMemory;
  unrolled<kVectors>([&](int v) HWY_ATTR { add_product_from_memory(sums[v], b[2][v], a[2]); });
  unrolled<kVectors>([&](int v) HWY_ATTR {
    const Vector left = kFromMemory ? add_from_memory(b[1][v], a[0]) : b[1][v] + splat(a[0]);
    const Vector right = kFromMemory ? add_from_memory(b[0][v], a[1]) : b[0][v] + splat(a[1]);
    add_product_in_order(sums[v], left, right);
  });
}

template <Pairing kPairing, int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Product& p, Strip& strip, int64_t row, int64_t tiles) {
  constexpr bool kPairs = kPairing != Pairing::None;
  constexpr int kSteps = steps_at_once(kPairing);
  const int64_t panel_stride = p.b_panel_stride;
  const int64_t a_step = kPairs ? kSteps : p.a_depth_stride;
  const int64_t b_step = kPairs ? kSteps * kPanelWidth : p.b_depth_stride;
  const auto place = [&](int v) {
    return (v * kLanes / kPanelWidth * panel_stride) + (v * kLanes % kPanelWidth);
  };
  const char* ahead = strip.ahead;
  for (; tiles != 0; --tiles, row += kRows) {
    Vector sums[kRows][kVectors];
    const auto for_each_sum = [&](const auto& body) HWY_ATTR {
      unrolled<kRows>([&](int r) HWY_ATTR {
        unrolled<kVectors>([&](int v)
                               HWY_ATTR { [[clang::always_inline]] sums[r][v] = body(r, v); });
      });
    };
    const auto earlier = [&](int r, int v) HWY_ATTR {
      return load(p.c + ((row + r) * p.c_row_stride) + strip.column + (v * kLanes),
                  v == kVectors - 1 ? strip.last_lanes : kLanes);
    };
    const float* pair_sums = strip.b + (p.depth * kPanelWidth);
    [[clang::always_inline]] if (kPairs) {
      for_each_sum([&](int r, int v) HWY_ATTR {
        return splat(p.scales[row + r].pair_sum) - load(pair_sums + place(v));
      });
    } else if (p.accumulates && p.scales == nullptr) {
      for_each_sum(earlier);
    } else {
      for_each_sum([](int /*r*/, int /*v*/) HWY_ATTR { return hn::Zero(Floats()); });
    }

    const auto fetch = [&](const float* matrix, int64_t stride) {
      matrix += (row * stride) + strip.column;
      unrolled<kRows>([&](int r) {
        for (int n = 0; n < kVectors * kLanes; n += kPanelWidth) {
          __builtin_prefetch(matrix + (r * stride) + n);
        }
      });
    };
    [[clang::always_inline]] if (!p.c_is_cached) {
      fetch(p.c, p.c_row_stride);
      if (p.finish.addend != nullptr) fetch(p.finish.addend, p.finish.addend_stride);
    }

    const float* b = strip.b;
    for (int64_t segment = 0; segment < (kPairs ? 1 : p.segments); ++segment) {
      const float* a[kRows];
      if (!kPairs && p.a_table != nullptr) {
        unrolled<kRows>([&](int r) { a[r] = p.a_table[(segment * p.rows) + row + r] + p.a_skip; });
      } else {
        unrolled<kRows>([&](int r) { a[r] = p.a + ((row + r) * p.a_row_stride); });
      }
      const int64_t end = kPairs ? p.depth : p.depth * a_step;
#pragma clang loop unroll(disable)  // unrolled, it spills the sums
      for (int64_t k = 0; k != end; k += a_step, b += b_step, ahead += strip.ahead_step) {
        Vector weights[kSteps][kVectors];
        unrolled<kVectors>([&](int v) HWY_ATTR {
          unrolled<kSteps>(
              [&](int i) HWY_ATTR { weights[i][v] = load(b + place(v) + (i * kPanelWidth)); });
          if (v * kLanes % kPanelWidth == 0) __builtin_prefetch(ahead + (place(v) * 4), 0, 2);
          if (kPairs) __builtin_prefetch(ahead + (place(v) * 4) + kLine, 0, 2);
        });

        unrolled<kRows>([&](int r) HWY_ATTR {
          if constexpr (kPairs) {
            add_triple<kPairing>(a[r] + k, weights, sums[r]);
          } else {
            const Vector x = splat(a[r][k]);
            unrolled<kVectors>(
                [&](int v) HWY_ATTR { sums[r][v] = hn::MulAdd(x, weights[0][v], sums[r][v]); });
          }
        });
      }
    }

    [[clang::always_inline]] if (kPairs || p.scales != nullptr) {
      for_each_sum([&](int r, int v) HWY_ATTR {
        return sums[r][v] * load(pair_sums + kPanelWidth + place(v)) *
               splat(p.scales[row + r].inverse);
      });
      if (p.accumulates) {
        for_each_sum([&](int r, int v) HWY_ATTR { return sums[r][v] + earlier(r, v); });
      }
    }
    finish_tile(sums, p.finish, row, strip.column, p.c, p.c_row_stride, kRows, strip.last_lanes);
  }
  strip.ahead = ahead;
}

template <Pairing kPairing, int kVectors>
void multiply_strip(const Product& p, Strip strip) {
  static constexpr auto kByRows = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_tiles<kPairing, kLess + 1, kVectors>...};
  }(std::make_integer_sequence<int, most_rows(kVectors)>());

  // The tiles share the shortfall, as one with only a row or two would be slow.
  const int64_t tiles = ceil_div(p.rows, most_rows(kVectors));
  int64_t rows = most_rows(kVectors);
  while (tiles * (rows - 1) >= p.rows) --rows;
  const int64_t tall = p.rows - (tiles * (rows - 1));

  if (strip.ahead == nullptr) {
    strip.ahead = reinterpret_cast<const char*>(strip.b);
  } else {
    strip.ahead_step =
        std::min<int64_t>(ceil_div(kLine * steps_at_once(kPairing), tiles), 2 * kLine);
  }
  kByRows[rows - 1](p, strip, 0, tall);
  if (tall != tiles) kByRows[rows - 2](p, strip, tall * rows, tiles - tall);
}

template <Pairing kPairing>
void multiply_strips(const Product& p) {
  constexpr int64_t kMost = most_vectors(kPairing);
  static constexpr auto kByVectors = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_strip<kPairing, kLess + 1>...};
  }(std::make_integer_sequence<int, kMost>());

  const auto panel_at = [&](int64_t column) {
    return p.b + (column / kPanelWidth * p.b_panel_stride) + (column % kPanelWidth);
  };
  for (int64_t column = 0; column < p.columns;) {
    const int64_t left = ceil_div(p.columns - column, kLanes);
    const bool evens_out = kLanes == kPanelWidth && left > kMost && left < 2 * kMost;
    const int64_t vectors = evens_out ? ceil_div(left, 2) : std::min(left, kMost);
    const int64_t next = column + (vectors * kLanes);
    const float* ahead = next < p.columns && p.next_b != nullptr ? panel_at(next) : p.next_b;
    kByVectors[vectors - 1](p, {column, p.columns - next + kLanes, panel_at(column),
                                reinterpret_cast<const char*>(ahead)});
    column = next;
  }
}

// Rows that could not be balanced are multiplied the ordinary way.
template <Pairing kPairing>
void multiply(const Product& whole) {
  const auto is_plain = [](const RowScale& scale) { return std::isnan(scale.pair_sum); };
  if (whole.scales == nullptr) return multiply_strips<Pairing::None>(whole);
  if (std::none_of(whole.scales, whole.scales + whole.rows, is_plain)) {
    return multiply_strips<kPairing>(whole);
  }
  for (int64_t row = 0; row < whole.rows;) {
    Product p = whole;
    p.a += row * p.a_row_stride;
    p.scales += row;
    p.c += row * p.c_row_stride;
    p.finish = p.finish.from(row, 0);
    const bool plain = is_plain(*p.scales);
    for (p.rows = 0; row < whole.rows && is_plain(whole.scales[row]) == plain; ++row) ++p.rows;
    plain ? multiply_strips<Pairing::None>(p) : multiply_strips<kPairing>(p);
  }
}

ProductFunction pick_product([[maybe_unused]] Pairing pairing) {
#if HWY_TARGET <= HWY_AVX3
  if (pairing == Pairing::FromMemory) return multiply<Pairing::FromMemory>;
  if (pairing == Pairing::FromRegisters) return multiply<Pairing::FromRegisters>;
#endif
  return multiply_strips<Pairing::None>;
}

int64_t spin_arithmetic() {
  constexpr int kSums = most_rows(most_vectors(Pairing::None)) * most_vectors(Pairing::None);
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

HWY_EXPORT(pick_product);
HWY_EXPORT(spin_arithmetic);

ProductFunction product_function() { return HWY_DYNAMIC_DISPATCH(pick_product)(pairing()); }
int64_t multiply_in_registers() { return HWY_DYNAMIC_DISPATCH(spin_arithmetic)(); }

}  // namespace ingot::cpu
#endif
