#include "cpu/simd/halves.h"

#include <algorithm>
#include <type_traits>

#include "core/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/halves.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <class Half>
HWY_INLINE Vector load_halves(const float* words, int64_t index) {
  const hn::Rebind<Half, Floats> d;
  return hn::PromoteTo(Floats(), hn::LoadU(d, reinterpret_cast<const Half*>(words) + index));
}

template <class Half>
bool narrow(const Block& matrix, int64_t depth, int64_t columns, std::byte* panels) {
  constexpr int64_t kRows = 32;  // at a time, so that the matrix is read nearly in order
  const hn::Rebind<Half, Floats> d;
  for (int64_t first = 0; first < depth; first += kRows) {
    for (int64_t n = 0; n < round_up(columns, kPanelWidth); n += kLanes) {
      Half* to = reinterpret_cast<Half*>(panels) + strip_at(n, depth * kPanelWidth);
      for (int64_t k = first; k < std::min(first + kRows, depth); ++k) {
        const Vector w = n < columns ? load(matrix.row<float>(k) + n, columns - n) : splat(0);
        const auto halves = hn::DemoteTo(d, w);
        const auto is_kept = hn::And(hn::Eq(hn::PromoteTo(Floats(), halves), w), hn::IsFinite(w));
        if (!hn::AllTrue(Floats(), is_kept)) return false;
        hn::StoreU(halves, d, to + (k * kPanelWidth));
      }
    }
  }
  return true;
}

template <class Half>
void widen(const float* from, int64_t rows, float* to) {
  for (int64_t i = 0; i < rows * kPanelWidth; i += kPanelWidth) {
    unrolled<kPanelWidth / kLanes>([&](int v) INLINED {
      store(load_halves<Half>(from, i + (v * kLanes)), to + i + (v * kLanes));
    });
  }
}

// So many chains of sums keep up with the memory.
constexpr int kVectors = 4;

template <class Half, int kRows>
HWY_NOINLINE void multiply_strip(const Product& p, int64_t row, int64_t column) {
  constexpr int kAhead = 512;  // words
  // The even and the odd columns of two vectors, which a shift and a mask give quickest.
  constexpr bool kSplits = std::is_same_v<Half, hwy::bfloat16_t> && kLanes < kPanelWidth;
  const float* b[kVectors];
  unrolled<kVectors>([&](int v) INLINED {
    const int64_t n = column + (v * kLanes) < p.columns ? column + (v * kLanes) : column;
    b[v] = p.b + (n / kPanelWidth * p.b_panel_stride) + (n % kPanelWidth / 2);
  });
  const float* a = p.a + (row * p.a_row_stride);
  Vector sums[kVectors][kRows] = {};
  for (int64_t k = 0; k < p.depth; ++k) {
    unrolled<kVectors>([&](int v) INLINED {
      const float* words = b[kSplits ? v & ~1 : v] + (k * kPanelWidth / 2);
      if (v * kLanes % kPanelWidth == 0) __builtin_prefetch(words + kAhead);
      const auto half_of = [&](WordVector both) INLINED {
        return v % 2 == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, hn::Set(Words(), ~0xFFFF));
      };
      const Vector w =
          kSplits ? as_floats(half_of(as_words(load(words)))) : load_halves<Half>(words, 0);
      unrolled<kRows>([&](int r) INLINED {
        sums[v][r] = hn::MulAdd(splat(a[(r * p.a_row_stride) + k]), w, sums[v][r]);
      });
    });
  }
  Vector results[kVectors][kRows][1];
  unrolled<kVectors * kRows>([&](int i) INLINED {
    const int v = i / kRows;
    const int r = i % kRows;
    const Floats d;
    results[v][r][0] = !kSplits     ? sums[v][r]
                       : v % 2 == 0 ? hn::InterleaveWholeLower(d, sums[v & ~1][r], sums[v | 1][r])
                                    : hn::InterleaveWholeUpper(d, sums[v & ~1][r], sums[v | 1][r]);
  });
  for (int v = 0; v < kVectors && column < p.columns; ++v, column += kLanes) {
    finish_tile(results[v], p.finish, row, column, p.c, p.c_row_stride, kRows, p.columns - column);
  }
}

template <class Half>
void multiply(const Product& p) {
  for (int64_t column = 0; column < p.columns; column += kVectors * kLanes) {
    for (int64_t row = 0; row < p.rows; row += 2) {
      (row + 1 < p.rows ? multiply_strip<Half, 2> : multiply_strip<Half, 1>)(p, row, column);
    }
  }
}

template <class Half>
constexpr HalfFunctions kFunctions{narrow<Half>, widen<Half>, multiply<Half>};

HalfFunctions pick_halves(DType dtype) {
  return dtype == DType::F16 ? kFunctions<hwy::float16_t> : kFunctions<hwy::bfloat16_t>;
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_halves);
HalfFunctions half_functions(DType dtype) { return HWY_DYNAMIC_DISPATCH(pick_halves)(dtype); }

}  // namespace ingot::cpu
#endif
