// The register tile behind every matrix product.
#if defined(INGOT_CPU_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_TILE_INL_H
#undef INGOT_CPU_SIMD_TILE_INL_H
#else
#define INGOT_CPU_SIMD_TILE_INL_H
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "core/checked.h"
#include "cpu/backend.h"
#include "cpu/gemm.h"
#include "cpu/simd/dot-inl.h"
#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// How a tile multiplies.
struct Way {
  Word word = Word::Float;
  bool pairs = false;
  bool has_vnni = false;

  // Bytes in pairs are widened: see cpu/simd/widening-inl.h.
  constexpr bool is_widened() const { return pairs && word == Word::Bytes; }
  constexpr int steps_at_once() const { return is_widened() ? 2 : pairs ? 3 : 1; }
  // A tile takes three quarters of the registers, or fewer if it needs room for sums of pairs or
  // for products that are not fused.
  constexpr int most_vectors() const {
    if (HWY_REGISTERS < 32 || !is_fused()) return 2;
    return pairs ? 3 : 4;
  }
  // One row is bound by memory, which is quickest with several panels on their way.
  constexpr int lone_row_vectors() const {
    return is_widened() || HWY_TARGET == HWY_SSE2 ? most_vectors() : 4;
  }
  constexpr int most_rows(int vectors) const {
    if (vectors > most_vectors()) return 1;
    if (HWY_ARCH_X86 && !is_fused() && (word == Word::Bytes || HWY_REGISTERS >= 32)) return 4;
    if (HWY_REGISTERS >= 32) return vectors <= 2 ? 8 : 6;
    if (word == Word::Shorts) return 5;
    return is_fused() ? 6 : 4;
  }
  constexpr bool is_fused() const { return word == Word::Float ? HWY_NATIVE_FMA : has_vnni; }
};

inline constexpr int64_t kLine = kPanelWidth * sizeof(float);

inline constexpr int64_t kFewRows = 64;

// Columns that are as many as a tile's.
struct Strip {
  int64_t column = 0;
  int64_t last_lanes = 0;
  const float* b = nullptr;
  // Each step along k fetches from here and moves on, so that the tiles share the next strip.
  const char* ahead = nullptr;
  int64_t ahead_step = 0;
};

// Zen 4 is a tenth slower if integer instructions take what was loaded as floats, and the compiler
// cannot tell that those in assembly are integer ones.
template <Way kWay>
HWY_INLINE Vector load_words(const float* words) {
#if HWY_ARCH_X86
  if constexpr (kWay.has_vnni) {
    Vector v;
    asm("vmovdqu32 %1, %0" : "=v"(v.raw) : "m"(*reinterpret_cast<const float (*)[kLanes]>(words)));
    return v;
  }
#endif
  return load(words);
}
template <Way kWay>
HWY_INLINE Vector add_product(Vector sum, Vector a, Vector b) {
  if constexpr (kWay.word == Word::Float) {
    return hn::MulAdd(a, b, sum);
  } else if constexpr (kWay.word == Word::Shorts) {
    return as_floats(add_short_products<kWay.has_vnni>(as_words(sum), as_words(a), as_words(b)));
  } else {
    return as_floats(add_byte_products<kWay.has_vnni>(as_words(sum), as_words(a), as_words(b)));
  }
}

#if HWY_ARCH_X86
// The steps of paired products are in assembly, as their order matters.
template <Way kWay>
HWY_INLINE void add_product_in_order(Vector& sum, Vector a, Vector b) {
  if constexpr (kWay.word == Word::Float) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
}

template <Way kWay>
HWY_INLINE Vector plus(Vector v, Vector x) {
  if constexpr (kWay.word == Word::Float) return v + x;
  return hn::BitCast(Floats(), as_lanes<int16_t>(as_words(v)) + as_lanes<int16_t>(as_words(x)));
}

// The even and the odd bytes of a word in one multiplication: (a0 + b1)(a1 + b0).
template <Way kWay, int kVectors>
HWY_INLINE void add_pair(const float* a, const Vector (&b)[2][kVectors], Vector (&sums)[kVectors]) {
  const Vector even = splat_word<false>(a);
  const Vector odd = splat_word<false>(a + Widened::kOdds);
  unrolled<kVectors>([&](int v) INLINED {
    sums[v] =
        as_floats(add_short_products<false>(as_words(sums[v]), as_words(plus<kWay>(b[1][v], even)),
                                            as_words(plus<kWay>(b[0][v], odd))));
  });
}

// Three steps along k in two multiplications: (a0 + b1)(a1 + b0) + a2 b2.
template <Way kWay, int kVectors>
HWY_INLINE void add_triple(const float* a, const Vector (&b)[3][kVectors],
                           Vector (&sums)[kVectors]) {
  const Vector third = splat_word<true>(a + 2);
  unrolled<kVectors>([&](int v) INLINED { add_product_in_order<kWay>(sums[v], b[2][v], third); });
  const Vector first = splat_word<true>(a);
  const Vector second = splat_word<true>(a + 1);
  unrolled<kVectors>([&](int v) INLINED {
    add_product_in_order<kWay>(sums[v], plus<kWay>(b[1][v], first), plus<kWay>(b[0][v], second));
  });
}
#endif

HWY_INLINE bool are_alike(const float* const* entries, int count) {
#pragma GCC unroll 1
  while (--count != 0) {
    if (entries[count] != *entries) return false;
  }
  return true;
}

template <Way kWay, int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Product& p, Strip& strip, int64_t row, int64_t tiles) {
  constexpr bool kPairs = kWay.pairs;
  constexpr bool kFloats = kWay.word == Word::Float;
  constexpr int kSteps = kWay.steps_at_once();
  const int64_t panel_stride = p.b_panel_stride;
  constexpr int kWords = kWay.is_widened() ? 1 : kSteps;  // of the depth, in those steps
  const int64_t a_step = kPairs || !kFloats ? kWords : p.a_depth_stride;
  const int64_t b_step = kPairs || !kFloats ? kSteps * kPanelWidth : p.b_depth_stride;
  const auto place = [&](int v) { return strip_at(v * kLanes, panel_stride); };
  const char* ahead = strip.ahead;
  for (; tiles != 0; --tiles, row += kRows) {
    Vector sums[kRows][kVectors];
    const auto for_each_sum = [&](const auto& body) INLINED {
      unrolled<kRows>([&](int r) INLINED {
        unrolled<kVectors>([&](int v) INLINED { sums[r][v] = body(r, v); });
      });
    };
    const auto lanes = [&](int v) { return v == kVectors - 1 ? strip.last_lanes : kLanes; };
    const auto earlier = [&](int r, int v) INLINED {
      return load(p.c + ((row + r) * p.c_row_stride) + strip.column + (v * kLanes), lanes(v));
    };
    const auto of_column = [&](const void* values, int v) INLINED {
      return load(static_cast<const float*>(values) + strip.column + (v * kLanes), lanes(v));
    };
    const bool is_scaled =
        kWay.word == Word::Shorts || (kFloats && (kPairs || p.scales != nullptr));
    const float* pair_sums = strip.b + (p.depth * (kSteps / kWords) * kPanelWidth);
    if (kPairs) {
      for_each_sum([&](int r, int v) INLINED {
        const Vector own = splat(p.scales[row + r].pair_sum);
        const Vector theirs = load(pair_sums + place(v));
        return kFloats ? own - theirs : as_floats(as_words(own) - as_words(theirs));
      });
    } else if (kFloats && p.accumulates && !is_scaled) {
      for_each_sum(earlier);
    } else if (kWay.word == Word::Bytes && p.finish.offset != nullptr) {
      for_each_sum([&](int /*r*/, int v) INLINED { return of_column(p.finish.offset, v); });
    } else {
      for_each_sum([](int /*r*/, int /*v*/) INLINED { return hn::Zero(Floats()); });
    }

    const auto fetch = [&](const float* matrix, int64_t stride) {
      matrix += (row * stride) + strip.column;
      unrolled<kRows>([&](int r) {
        for (int n = 0; n < kVectors * kLanes; n += kPanelWidth) {
          __builtin_prefetch(matrix + (r * stride) + n);
        }
      });
    };
    if (!p.c_is_cached) {
      fetch(p.c, p.c_row_stride);
      if (p.finish.addend != nullptr) fetch(p.finish.addend, p.finish.addend_stride);
    }

    const float* b = strip.b;
    for (int64_t segment = 0; segment < (kPairs ? 1 : p.segments); ++segment) {
      const float* a[kRows];
      if (!kPairs && p.a_table != nullptr) {
        const float* const* entries = p.a_table + (segment * p.rows) + row;
        if (HWY_UNLIKELY(*entries == p.a_zeros) && are_alike(entries, kRows)) {
          b += p.depth * b_step;
          ahead += p.depth * strip.ahead_step;
          continue;
        }
        unrolled<kRows>([&](int r) { a[r] = entries[r] + p.a_skip; });
      } else {
        unrolled<kRows>([&](int r) { a[r] = p.a + ((row + r) * p.a_row_stride); });
      }
      const int64_t end = kPairs ? p.depth : p.depth * a_step;
#pragma GCC unroll 1  // unrolled, it spills the sums
      for (int64_t k = 0; k != end; k += a_step, b += b_step, ahead += strip.ahead_step) {
        Vector weights[kSteps][kVectors];
        unrolled<kVectors>([&](int v) INLINED {
          unrolled<kSteps>([&](int i) INLINED {
            weights[i][v] = load_words<kWay>(b + place(v) + (i * kPanelWidth));
          });
          if (kWay.is_widened()) return;
          if (v * kLanes % kPanelWidth == 0) __builtin_prefetch(ahead + (place(v) * 4), 0, 2);
          if (kPairs) __builtin_prefetch(ahead + (place(v) * 4) + kLine, 0, 2);
        });

        unrolled<kRows>([&](int r) INLINED {
          if constexpr (kWay.is_widened()) {
            add_pair<kWay>(a[r] + k, weights, sums[r]);
          } else if constexpr (kPairs) {
            add_triple<kWay>(a[r] + k, weights, sums[r]);
          } else {
            const Vector x = splat_word<kWay.has_vnni>(a[r] + k);
            unrolled<kVectors>([&](int v) INLINED {
              sums[r][v] = add_product<kWay>(sums[r][v], x, weights[0][v]);
            });
          }
        });
      }
    }

    const auto real = [&](int r, int v) INLINED {
      return kFloats ? sums[r][v] : hn::ConvertTo(Floats(), as_words(sums[r][v]));
    };
    const bool is_exact = kWay.is_widened() || (kWay.word == Word::Shorts && p.is_exact);
    if (is_exact && p.accumulates) {
      for_each_sum([&](int r, int v) INLINED {
        return as_floats(as_words(sums[r][v]) + as_words(earlier(r, v)));
      });
    }
    if (is_scaled && !is_exact) {
      for_each_sum([&](int r, int v) INLINED {
        return real(r, v) * load(pair_sums + kPanelWidth + place(v)) *
               splat(p.scales[row + r].inverse);
      });
      if (p.accumulates) {
        for_each_sum([&](int r, int v) INLINED { return sums[r][v] + earlier(r, v); });
      }
    } else if (kWay.word == Word::Bytes && p.finish.converts) {
      convert_tile(sums, p.finish, strip.column, strip.last_lanes);
    }
    finish_tile<kWay.word == Word::Bytes>(sums, p.finish, row, strip.column, p.c, p.c_row_stride,
                                          kRows, strip.last_lanes);
  }
  strip.ahead = ahead;
}

template <Way kWay, int kVectors>
void multiply_strip(const Product& p, Strip strip) {
  static constexpr auto kByRows = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_tiles<kWay, kLess + 1, kVectors>...};
  }(std::make_integer_sequence<int, kWay.most_rows(kVectors)>());

  // The tiles share the shortfall, as one with only a row or two would be slow.
  const int64_t tiles = ceil_div(p.rows, kWay.most_rows(kVectors));
  int64_t rows = kWay.most_rows(kVectors);
  while (tiles * (rows - 1) >= p.rows) --rows;
  const int64_t tall = p.rows - (tiles * (rows - 1));

  if (strip.ahead == nullptr) {
    strip.ahead = reinterpret_cast<const char*>(strip.b);
  } else {
    // A little more than an even share, as scaled weights end in two more lines.
    strip.ahead_step = std::min<int64_t>((kLine * kWay.steps_at_once() / tiles) + 1, 2 * kLine);
  }
  kByRows[rows - 1](p, strip, 0, tall);
  if (tall != tiles) kByRows[rows - 2](p, strip, tall * rows, tiles - tall);
}

template <Way kWay>
void multiply_strips(const Product& p) {
  int64_t most = p.rows == 1 ? kWay.lone_row_vectors() : kWay.most_vectors();
  // A strip fetches only as many panels as it has, so where memory is tight they are all alike.
  const int64_t all = ceil_div(p.columns, kLanes);
  if (most == 3 && all % 3 != 0 && all % 2 == 0 && p.rows <= kFewRows) most = 2;
  static constexpr auto kByVectors = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_strip<kWay, kLess + 1>...};
  }(std::make_integer_sequence<int, kWay.lone_row_vectors()>());

  const auto panel_at = [&](int64_t column) { return p.b + strip_at(column, p.b_panel_stride); };
  for (int64_t column = 0; column < p.columns;) {
    const int64_t left = ceil_div(p.columns - column, kLanes);
    const bool evens_out = kLanes == kPanelWidth && left > most && left < 2 * most;
    const int64_t vectors = evens_out ? ceil_div(left, 2) : std::min(left, most);
    const int64_t next = column + (vectors * kLanes);
    const float* ahead = next < p.columns && p.next_b != nullptr ? panel_at(next) : p.next_b;
    kByVectors[vectors - 1](p, {column, p.columns - next + kLanes, panel_at(column),
                                reinterpret_cast<const char*>(ahead)});
    column = next;
  }
}

// Calls `body(part, is_odd)` for each run of scaled rows that `is_odd` says the same of.
template <class Test, class Body>
void for_each_run(const Product& whole, const Test& is_odd, const Body& body) {
  if (std::none_of(whole.scales, whole.scales + whole.rows, is_odd)) return body(whole, false);
  for (int64_t row = 0; row < whole.rows;) {
    const int64_t first = row;
    const bool odd = is_odd(whole.scales[first]);
    while (row < whole.rows && is_odd(whole.scales[row]) == odd) ++row;
    body(whole.with_rows(first, row - first), odd);
  }
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
