#include "cpu/simd/blocks.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "cpu/backend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/blocks.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/dot-inl.h"
#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

using Halves = hn::Rebind<hwy::float16_t, Floats>;

constexpr int kVectors = kPanelWidth / kLanes;
constexpr int64_t kWordRow = kPanelWidth * sizeof(int32_t);  // in bytes: one cache line

// Vector `v` of a row of codes, and of a row of scales or zeros.
HWY_INLINE WordVector load_codes(const std::byte* row, int v) {
  const hn::Repartition<uint8_t, Words> d;
  return hn::BitCast(Words(),
                     hn::LoadU(d, reinterpret_cast<const uint8_t*>(row) + (v * kLanes * 4)));
}
HWY_INLINE Vector load_numbers(const std::byte* row, int v, bool are_halves) {
  if (!are_halves) return load(reinterpret_cast<const float*>(row) + (v * kLanes));
  return hn::PromoteTo(
      Floats(), hn::LoadU(Halves(), reinterpret_cast<const hwy::float16_t*>(row) + (v * kLanes)));
}

// A word of 4-bit codes has those of even k in the low halves of its bytes.
HWY_INLINE void put_even_first(int8_t* digits, int64_t count) {
  const hn::Full128<int8_t> d;
  const auto order =
      hn::Dup128VecFromValues(d, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
  for (int64_t k = 0; k < count; k += 16) {
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, digits + k), order), d, digits + k);
  }
}

template <int kDigits>
bool round_row(const BlockLayout& given, const float* row, std::byte* to) {
  constexpr float kLargest = 127 << (8 * (kDigits - 1));
  const BlockLayout layout = given;
  const hn::Rebind<int8_t, Words> bytes;
  for (int64_t first = 0; first < layout.depth; first += layout.block) {
    const auto read = [&](int64_t k) INLINED {
      return load(row + first + k, HWY_MAX(layout.depth - first - k, 0));
    };
    // As integers, magnitudes keep their order, and NaN is above them all.
    WordVector magnitudes = hn::Zero(Words());
    for (int64_t k = 0; k < layout.block; k += kLanes) {
      magnitudes = hn::Max(magnitudes, hn::BitCast(Words(), hn::Abs(read(k))));
    }
    const auto most = hwy::BitCastScalar<float>(hn::ReduceMax(Words(), magnitudes));
    if (most != 0 && !(most > kTooTinyToRound && most <= std::numeric_limits<float>::max()))
      return false;

    auto* block = reinterpret_cast<RoundedBlock*>(to);
    auto* digits = reinterpret_cast<int8_t*>(block + 1);
    const Vector gain = splat(most == 0 ? 0 : kLargest / most);
    WordVector sums[kDigits] = {};
    for (int64_t k = 0; k < layout.block; k += kLanes) {
      WordVector rest = hn::NearestInt(read(k) * gain);
      unrolled<kDigits>([&](int i) INLINED {
        const int place = kDigits - 1 - i;
        const WordVector digit = hn::ShiftRight<24>(hn::ShiftLeft<24>(rest));
        hn::StoreU(hn::DemoteTo(bytes, digit), bytes, digits + (place * layout.block) + k);
        sums[place] = sums[place] + digit;
        rest = hn::ShiftRight<8>(rest - digit);
      });
    }
    if (layout.bits == 4) put_even_first(digits, kDigits * layout.block);
    int64_t sum = 0;
    unrolled<kDigits>([&](int place) INLINED {
      const int32_t part = hn::ReduceSum(Words(), sums[place]);
      block->starts[place] = static_cast<int32_t>(-layout.middle() * part);
      sum = (sum * 256) + part;
    });
    block->scale = most / kLargest;
    block->sum = static_cast<float>(sum);
    to += RoundedBlock::size(layout, kDigits);
  }
  return true;
}

// One word of codes, ready for the digits of the same k.
template <bool kVnni, int kBits>
class CodeWord {
 public:
  CodeWord() = default;
  explicit HWY_INLINE CodeWord(WordVector codes) : even_(codes), odd_(codes) {
    if constexpr (kBits == 8) return;
    even_ = hn::And(codes, hn::Set(Words(), 0x0F0F0F0F));
    odd_ = hn::And(hn::ShiftRight<4>(codes), hn::Set(Words(), 0x0F0F0F0F));
  }

  HWY_INLINE WordVector add_products(WordVector sum, const int8_t* digits) const {
    const auto four_at = [&](int k) INLINED { return as_words(splat_word<kVnni>(digits + k)); };
    if constexpr (kBits == 8) return add_byte_products<kVnni>(sum, even_, four_at(0));
    if constexpr (kVnni) {
      return add_byte_products<true>(add_byte_products<true>(sum, even_, four_at(0)), odd_,
                                     four_at(4));
    }
    // Codes this small cannot saturate 16 bits.
    const auto pairs = [&](WordVector part, int k) INLINED {
      return hn::SatWidenMulPairwiseAdd(Shorts(), as_lanes<uint8_t>(part),
                                        as_lanes<int8_t>(four_at(k)));
    };
    return sum +
           hn::WidenMulPairwiseAdd(Words(), pairs(even_, 0) + pairs(odd_, 4), hn::Set(Shorts(), 1));
  }

 private:
  WordVector even_;
  WordVector odd_;
};

// `kBlock` is the layout's, or 0 for any. A panel is one stream, which the hardware fetches ahead
// better than instructions were measured to.
template <bool kVnni, int kBits, int kDigits, int kRows, int kPanels, int kBlock>
HWY_NOINLINE void multiply_panels(const BlockLayout& given, const BlockProduct& p, int64_t row,
                                  int64_t column) {
  constexpr int kCodes = 32 / kBits;
  BlockLayout layout = given;
  layout.bits = kBits;
  if (kBlock != 0) layout.block = kBlock;
  const int64_t a_step = RoundedBlock::size(layout, kDigits);
  const int64_t a_row = layout.blocks() * a_step;
  const int64_t panel_size = layout.panel_size();
  const std::byte* a = p.a + (row * a_row);
  const std::byte* b = p.b + (column / kPanelWidth * panel_size);
  Vector totals[kVectors][kPanels][kRows] = {};
  for (const std::byte* end = a + a_row; a != end; a += a_step, b += layout.block_size()) {
    const auto left = [&](int r) { return reinterpret_cast<const RoundedBlock*>(a + (r * a_row)); };
    unrolled<kVectors>([&](int v) INLINED {
      WordVector sums[kPanels][kRows][kDigits];
      const auto for_each_sum = [&](const auto& body) INLINED {
        unrolled<kRows * kDigits>([&](int i) INLINED {
          unrolled<kPanels>([&](int panel) INLINED {
            WordVector& sum = sums[panel][i / kDigits][i % kDigits];
            sum = body(sum, panel, left(i / kDigits), i % kDigits);
          });
        });
      };
      for_each_sum(
          [](const WordVector& /*sum*/, int /*panel*/, const RoundedBlock* block, int place)
              INLINED { return as_words(splat_word<kVnni>(&block->starts[place])); });
      constexpr int kStep = kBlock != 0 ? kBlock : BlockLayout::kLeastBlock;
      for (int64_t first = 0; first < layout.block; first += kStep) {
        unrolled<kStep / kCodes>([&](int i) INLINED {
          const std::byte* words = b + (first * (kWordRow / kCodes)) + (i * kWordRow);
          CodeWord<kVnni, kBits> codes[kPanels];
          unrolled<kPanels>([&](int panel) INLINED {
            codes[panel] = CodeWord<kVnni, kBits>(load_codes(words + (panel * panel_size), v));
          });
          for_each_sum([&](const WordVector& sum, int panel, const RoundedBlock* block, int place)
                           INLINED {
                             const auto* digits = reinterpret_cast<const int8_t*>(block + 1);
                             return codes[panel].add_products(
                                 sum, digits + (place * layout.block) + first + (i * kCodes));
                           });
        });
      }
      unrolled<kPanels>([&](int panel) INLINED {
        const std::byte* own = b + (panel * panel_size);
        const Vector scales = load_numbers(own + layout.scales(), v, layout.has_halves);
        Vector reals[kRows];
        unrolled<kRows>([&](int r) INLINED {
          reals[r] = hn::ConvertTo(Floats(), sums[panel][r][0]);
          unrolled<kDigits - 1>([&](int i) INLINED {
            reals[r] =
                hn::MulAdd(reals[r], splat(256), hn::ConvertTo(Floats(), sums[panel][r][i + 1]));
          });
        });
        if (layout.has_zeros) {
          const Vector shift =
              splat(layout.middle()) - load_numbers(own + layout.zeros(), v, layout.has_halves);
          unrolled<kRows>(
              [&](int r) INLINED { reals[r] = hn::MulAdd(shift, splat(left(r)->sum), reals[r]); });
        }
        unrolled<kRows>([&](int r) INLINED {
          Vector& total = totals[v][panel][r];
          total = hn::MulAdd(reals[r], scales * splat_word<kVnni>(&left(r)->scale), total);
        });
      });
    });
  }
  unrolled<kVectors * kPanels>([&](int i) INLINED {
    const int64_t first = column + (i * kLanes);
    Vector tile[kRows][1];
    unrolled<kRows>([&](int r) INLINED { tile[r][0] = totals[i % kVectors][i / kVectors][r]; });
    if (first >= p.columns) return;
    finish_tile(tile, p.finish, row, first, p.c, p.c_row_stride, kRows, p.columns - first);
  });
}

template <bool kVnni, int kBits, int kDigits, int kBlock>
void multiply_blocks(const BlockLayout& layout, const BlockProduct& p) {
  constexpr int kRows = !kVnni ? 1 : kDigits == BlockMatMul::kExactDigits ? 2 : 4;
  constexpr int kPanels = kVnni ? 2 : 1;
  for (int64_t column = 0; column < p.columns; column += kPanels * kPanelWidth) {
    const int64_t end = std::min(column + (kPanels * kPanelWidth), p.columns);
    const auto tall = end - column > kPanelWidth
                          ? multiply_panels<kVnni, kBits, kDigits, kRows, kPanels, kBlock>
                          : multiply_panels<kVnni, kBits, kDigits, kRows, 1, kBlock>;
    const int64_t whole = p.rows / kRows * kRows;
    for (int64_t row = 0; row < whole; row += kRows) tall(layout, p, row, column);
    for (int64_t first = column; first < end; first += kPanelWidth) {
      for (int64_t row = whole; row < p.rows; ++row) {
        multiply_panels<kVnni, kBits, kDigits, 1, 1, kBlock>(layout, p, row, first);
      }
    }
  }
}

template <bool kVnni, int kBits, int kDigits>
void multiply(const BlockLayout& layout, const BlockProduct& p) {
  constexpr int kUsualBlock = kVnni || HWY_TARGET == HWY_AVX2 ? 32 : 0;
  (layout.block == kUsualBlock ? multiply_blocks<kVnni, kBits, kDigits, kUsualBlock>
                               : multiply_blocks<kVnni, kBits, kDigits, 0>)(layout, p);
}

template <int kBits>
void expand(const BlockLayout& given, const std::byte* from, int64_t blocks, float* to) {
  constexpr int kCodes = 32 / kBits;
  const BlockLayout layout = given;
  for (; blocks != 0; --blocks, from += layout.block_size(), to += layout.block * kPanelWidth) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const Vector scales = load_numbers(from + layout.scales(), v, layout.has_halves);
      const Vector zeros = layout.has_zeros
                               ? load_numbers(from + layout.zeros(), v, layout.has_halves)
                               : splat(layout.middle());
      for (int64_t k = 0; k < layout.block; k += kCodes) {
        WordVector codes = load_codes(from + (k * (kWordRow / kCodes)), v);
        unrolled<kCodes>([&](int i) INLINED {
          const WordVector code = hn::And(codes, hn::Set(Words(), (1 << kBits) - 1));
          store((hn::ConvertTo(Floats(), code) - zeros) * scales,
                to + ((k + i) * kPanelWidth) + (v * kLanes));
          codes = hn::ShiftRight<kBits>(codes);
        });
      }
    }
  }
}

// A vector of columns of one block of F32 weights.
struct Columns {
  HWY_INLINE Vector operator[](int64_t k) const { return load(data + (k * kPanelWidth)); }
  // Less the middle.
  HWY_INLINE Vector code_of(Vector x) const {
    return hn::Round(hn::Clamp(x, splat(-middle), splat(middle - 1)));
  }

  const float* data;
  int64_t depth;
  float middle;
};

// The weight of largest size goes to the negative end of the codes, which is the longer one. With
// few codes it pays to try it a little inside and outside. Errors count by the size of their
// weight, and the scale keeps the weights from shrinking: plain least squares fits them closer, but
// made a language model worse than no search at all.
Vector best_scales(const Columns& weights, int steps) {
  Vector extreme = splat(0);
  for (int64_t k = 0; k < weights.depth; ++k) {
    extreme = hn::IfThenElse(hn::Gt(hn::Abs(weights[k]), hn::Abs(extreme)), weights[k], extreme);
  }
  const auto is_empty = hn::Lt(hn::Abs(extreme), splat(std::numeric_limits<float>::min()));
  const Vector unit = hn::IfThenZeroElse(is_empty, splat(-1) / extreme);
  Vector best = splat(0);
  Vector best_fit = splat(0);
  for (int step = -steps; step <= steps; ++step) {
    Vector xx = splat(0);
    Vector xq = splat(0);
    Vector qq = splat(0);
    for (int64_t k = 0; k < weights.depth; ++k) {
      const Vector x = weights[k] * unit;
      const Vector q = weights.code_of(x * splat(weights.middle + (0.25F * step)));
      xx = hn::MulAdd(hn::Abs(x) * x, x, xx);
      xq = hn::MulAdd(hn::Abs(x) * x, q, xq);
      qq = hn::MulAdd(hn::Abs(x) * q, q, qq);
    }
    const Vector fit = xq * xq / hn::Max(qq, splat(1));
    best = hn::IfThenElse(hn::Gt(fit, best_fit), xx / xq, best);
    best_fit = hn::Max(best_fit, fit);
  }
  return hn::Neg(best * extreme);
}

template <int kBits>
bool quantize(const BlockLayout& layout, const float* from, std::byte* to) {
  constexpr int kCodes = 32 / kBits;
  // Below this a half has too few bits.
  const Vector least = splat(layout.has_halves ? 0x1p-18F : 0);
  const Vector most = splat(layout.has_halves ? 65504 : std::numeric_limits<float>::max());
  for (int64_t i = 0; i < layout.blocks(); ++i, to += layout.block_size()) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const Columns weights{from + (i * layout.block * kPanelWidth) + (v * kLanes), layout.block,
                            static_cast<float>(layout.middle())};
      Vector scales = best_scales(weights, kBits == 4 ? 4 : 0);
      const auto is_zero = hn::Eq(scales, splat(0));
      const auto fits = hn::And(hn::Ge(hn::Abs(scales), least), hn::Le(hn::Abs(scales), most));
      if (!hn::AllTrue(Floats(), hn::Or(is_zero, fits))) return false;
      if (layout.has_halves) {
        hn::StoreU(hn::DemoteTo(Halves(), scales), Halves(),
                   reinterpret_cast<hwy::float16_t*>(to + layout.scales()) + (v * kLanes));
        scales = load_numbers(to + layout.scales(), v, true);
      } else {
        store(scales, reinterpret_cast<float*>(to + layout.scales()) + (v * kLanes));
      }
      for (int64_t k = 0; k < layout.block; k += kCodes) {
        WordVector word = hn::Zero(Words());
        for (int j = kCodes - 1; j >= 0; --j) {
          const Vector code = weights.code_of(hn::IfThenZeroElse(is_zero, weights[k + j] / scales));
          word = hn::Or(hn::ShiftLeft<kBits>(word), hn::NearestInt(code + splat(weights.middle)));
        }
        hn::StoreU(word, Words(),
                   reinterpret_cast<int32_t*>(to) + (k / kCodes * kPanelWidth) + (v * kLanes));
      }
    }
  }
  return true;
}

template <int kBits, int kDigits>
BlockFunctions functions_for() {
  return {round_row<kDigits>,
          has_vnni() ? multiply<kMayHaveVnni, kBits, kDigits> : multiply<false, kBits, kDigits>,
          expand<kBits>, quantize<kBits>};
}

BlockFunctions pick_blocks(int64_t bits, int64_t digits) {
  static constexpr std::array kAll{functions_for<4, 1>, functions_for<4, 2>, functions_for<4, 3>,
                                   functions_for<8, 1>, functions_for<8, 2>, functions_for<8, 3>};
  return kAll[(bits == 4 ? 0 : BlockMatMul::kExactDigits) + digits - 1]();
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_blocks);
BlockFunctions block_functions(int64_t bits, int64_t digits) {
  return HWY_DYNAMIC_DISPATCH(pick_blocks)(bits, digits);
}

}  // namespace ingot::cpu
#endif
