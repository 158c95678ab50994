#include "cpu/simd/blocks.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <optional>
#include <type_traits>

#include "core/checked.h"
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

// The integers of the left operand are multiplied in parts. Those are bytes, but for 8-bit codes
// without VNNI, which have to be widened anyway.
template <bool kHasVnni, int kCodeBits, int kIntegerBytes>
struct Form {
  static constexpr bool kVnni = kHasVnni;
  static constexpr int kBits = kCodeBits;
  static constexpr int kDigits = kIntegerBytes;
  static constexpr int kCodes = 32 / kBits;  // in a word

  using Part = std::conditional_t<!kVnni && kBits == 8, int16_t, int8_t>;
  static constexpr int kPartBits = 8 * sizeof(Part);
  static constexpr int kParts = ceil_div(kDigits, sizeof(Part));
  static constexpr int64_t kBytes = kParts * sizeof(Part);

  // Whether integers are quicker than float32 however many rows there are.
  static constexpr bool kSuitsManyRows =
      kVnni ? kDigits < BlockMatMul::kExactDigits : HWY_TARGET <= HWY_AVX2 && kParts == 1;
  static constexpr int kRows = kSuitsManyRows ? 4 : kVnni ? 2 : 1;
};

// A word of codes is split into those of even k and those of odd k. The parts follow suit.
template <class Part>
HWY_INLINE void put_even_first(Part* parts, int64_t count) {
  const hn::Full128<int8_t> d;
  const auto order =
      sizeof(Part) == 1
          ? hn::Dup128VecFromValues(d, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15)
          : hn::Dup128VecFromValues(d, 0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
  for (int64_t k = 0; k < count; k += 16 / sizeof(Part)) {
    auto* bytes = reinterpret_cast<int8_t*>(parts + k);
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, bytes), order), d, bytes);
  }
}

template <class F>
bool round_row(const BlockLayout& given, const float* row, std::byte* to) {
  constexpr float kLargest = 127 << (8 * (F::kDigits - 1));
  constexpr int kSpareBits = 32 - F::kPartBits;
  const BlockLayout layout = given;
  const hn::Rebind<typename F::Part, Words> narrow;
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
    auto* parts = reinterpret_cast<F::Part*>(block + 1);
    const Vector gain = splat(most == 0 ? 0 : kLargest / most);
    WordVector sums[F::kParts] = {};
    for (int64_t k = 0; k < layout.block; k += kLanes) {
      WordVector rest = hn::NearestInt(read(k) * gain);
      unrolled<F::kParts>([&](int i) INLINED {
        const int place = F::kParts - 1 - i;
        const WordVector part =
            place == 0 ? rest : hn::ShiftRight<kSpareBits>(hn::ShiftLeft<kSpareBits>(rest));
        hn::StoreU(hn::DemoteTo(narrow, part), narrow, parts + (place * layout.block) + k);
        sums[place] = sums[place] + part;
        rest = hn::ShiftRight<F::kPartBits>(rest - part);
      });
    }
    if (F::kBits == 4 || !F::kVnni) put_even_first(parts, F::kParts * layout.block);
    int64_t sum = 0;
    unrolled<F::kParts>([&](int place) INLINED {
      const int32_t part = hn::ReduceSum(Words(), sums[place]);
      block->starts[place] = static_cast<int32_t>(-layout.middle() * part);
      sum = (sum * (1 << F::kPartBits)) + part;
    });
    block->scale = most / kLargest;
    block->sum = static_cast<float>(sum);
    to += RoundedBlock::size(layout, F::kBytes);
  }
  return true;
}

// One word of codes, ready for the parts of the same k.
template <class F>
class CodeWord {
 public:
  // Without VNNI, products of 4-bit codes add up in the two halves of each word. Those hold this
  // many, as 16 * 15 * 128 is below 2^15.
  static constexpr bool kSumsInHalves = !F::kVnni && F::kBits == 4;
  static constexpr int kMostInHalves = 32;

  CodeWord() = default;
  explicit HWY_INLINE CodeWord(WordVector codes) : even_(codes), odd_(codes) {
    if constexpr (F::kBits == 4) {
      even_ = hn::And(codes, hn::Set(Words(), 0x0F0F0F0F));
      odd_ = hn::And(hn::ShiftRight<4>(codes), hn::Set(Words(), 0x0F0F0F0F));
    } else if constexpr (!F::kVnni) {
      even_ = hn::And(codes, hn::Set(Words(), 0x00FF00FF));
      odd_ = hn::BitCast(Words(), hn::ShiftRight<8>(as_lanes<uint16_t>(codes)));
    }
  }

  HWY_INLINE WordVector add_products(WordVector sum, const F::Part* parts) const {
    const auto add = [&](WordVector codes, int k) INLINED {
      const WordVector x = as_words(splat_word<F::kVnni>(parts + k));
      if constexpr (F::kVnni) {
        sum = add_byte_products<true>(sum, codes, x);
      } else if constexpr (kSumsInHalves) {
        const auto pairs =
            hn::SatWidenMulPairwiseAdd(Shorts(), as_lanes<uint8_t>(codes), as_lanes<int8_t>(x));
        sum = in_order(hn::BitCast(Words(), as_lanes<int16_t>(sum) + pairs));
      } else {
        sum = in_order(add_short_products<false>(sum, codes, x));
      }
    };
    add(even_, 0);
    if constexpr (F::kBits == 4 || !F::kVnni) add(odd_, F::kCodes / 2);
    return sum;
  }

 private:
  // Keeps the compiler from putting off the additions, which would spill the products.
  static HWY_INLINE WordVector in_order(WordVector sum) {
#if HWY_ARCH_X86
    asm volatile("" : "+v"(sum.raw));
#endif
    return sum;
  }

  WordVector even_;
  WordVector odd_;
};

// `kBlock` is the layout's, or 0 for any. A panel is one stream, which the hardware fetches ahead
// better than instructions were measured to.
template <class F, int kRows, int kPanels, int kBlock>
HWY_NOINLINE void multiply_panels(const BlockLayout& given, const BlockProduct& p, int64_t row,
                                  int64_t column) {
  using Codes = CodeWord<F>;
  constexpr int kWidth = kPanels * kVectors;
  constexpr int kStep = kBlock != 0 ? kBlock : BlockLayout::kLeastBlock;
  static_assert(kStep <= Codes::kMostInHalves);
  BlockLayout layout = given;
  layout.bits = F::kBits;
  if (kBlock != 0) layout.block = kBlock;
  const int64_t a_step = RoundedBlock::size(layout, F::kBytes);
  const int64_t a_row = layout.blocks() * a_step;
  const int64_t panel_size = layout.panel_size();
  const std::byte* a = p.a + (row * a_row);
  const std::byte* b = p.b + (column / kPanelWidth * panel_size);
  const auto left = [&](int r) { return reinterpret_cast<const RoundedBlock*>(a + (r * a_row)); };
  const auto panel_of = [&](int v) { return b + (v / kVectors * panel_size); };
  const auto for_each_sum = [](const auto& body) INLINED {
    unrolled<kRows * F::kParts>([&](int i) INLINED {
      unrolled<kWidth>([&](int v) INLINED { body(v, i / F::kParts, i % F::kParts); });
    });
  };
  using Sums = WordVector[kWidth][kRows][F::kParts];
  const auto add_step = [&](Sums& sums, int64_t first) INLINED {
    unrolled<kStep / F::kCodes>([&](int i) INLINED {
      const int64_t k = first + (i * F::kCodes);
      Codes codes[kWidth];
      unrolled<kWidth>([&](int v) INLINED {
        codes[v] = Codes(load_codes(panel_of(v) + (k * (kWordRow / F::kCodes)), v % kVectors));
      });
      for_each_sum([&](int v, int r, int place) INLINED {
        const auto* parts = reinterpret_cast<const F::Part*>(left(r) + 1);
        sums[v][r][place] =
            codes[v].add_products(sums[v][r][place], parts + (place * layout.block) + k);
      });
    });
  };

  Vector totals[kWidth][kRows] = {};
  for (const std::byte* end = a + a_row; a != end; a += a_step, b += layout.block_size()) {
    const auto start = [&](int r, int place) INLINED {
      return as_words(splat_word<F::kVnni>(&left(r)->starts[place]));
    };
    Sums sums;
    if constexpr (Codes::kSumsInHalves) {
      for (int64_t first = 0; first < layout.block; first += kStep) {
        Sums halves = {};
        add_step(halves, first);
        for_each_sum([&](int v, int r, int place) INLINED {
          sums[v][r][place] =
              add_short_products<false>(first == 0 ? start(r, place) : sums[v][r][place],
                                        halves[v][r][place], hn::Set(Words(), 0x00010001));
        });
      }
    } else {
      for_each_sum([&](int v, int r, int place) INLINED { sums[v][r][place] = start(r, place); });
      for (int64_t first = 0; first < layout.block; first += kStep) add_step(sums, first);
    }
    unrolled<kWidth>([&](int v) INLINED {
      const auto numbers = [&](int64_t offset) INLINED {
        return load_numbers(panel_of(v) + offset, v % kVectors, layout.has_halves);
      };
      const Vector scales = numbers(layout.scales());
      Vector reals[kRows];
      unrolled<kRows>([&](int r) INLINED {
        reals[r] = hn::ConvertTo(Floats(), sums[v][r][0]);
        unrolled<F::kParts - 1>([&](int i) INLINED {
          reals[r] = hn::MulAdd(reals[r], splat(1 << F::kPartBits),
                                hn::ConvertTo(Floats(), sums[v][r][i + 1]));
        });
      });
      if (layout.has_zeros) {
        const Vector shift = splat(layout.middle()) - numbers(layout.zeros());
        unrolled<kRows>(
            [&](int r) INLINED { reals[r] = hn::MulAdd(shift, splat(left(r)->sum), reals[r]); });
      }
      unrolled<kRows>([&](int r) INLINED {
        totals[v][r] =
            hn::MulAdd(reals[r], scales * splat_word<F::kVnni>(&left(r)->scale), totals[v][r]);
      });
    });
  }
  unrolled<kWidth>([&](int v) INLINED {
    const int64_t first = column + (v * kLanes);
    Vector tile[kRows][1];
    unrolled<kRows>([&](int r) INLINED { tile[r][0] = totals[v][r]; });
    if (first >= p.columns) return;
    finish_tile(tile, p.finish, row, first, p.c, p.c_row_stride, kRows, p.columns - first);
  });
}

template <class F, int kBlock>
void multiply_blocks(const BlockLayout& layout, const BlockProduct& p) {
  constexpr int kTallPanels = F::kVnni ? 2 : 1;
  // Older cores need two streams to read at full speed.
  constexpr int kLonePanels = HWY_TARGET == HWY_AVX2 && F::kParts == 1 ? 2 : 1;
  for (int64_t column = 0; column < p.columns; column += 2 * kPanelWidth) {
    const int64_t end = std::min(column + (2 * kPanelWidth), p.columns);
    const auto multiply_rows = [&]<int kRows, int kPanels>(int64_t first_row, int64_t end_row) {
      const bool is_wide = end - column > kPanelWidth;
      const auto tile = is_wide ? multiply_panels<F, kRows, kPanels, kBlock>
                                : multiply_panels<F, kRows, 1, kBlock>;
      for (int64_t first = column; first < end; first += kPanels * kPanelWidth) {
        for (int64_t row = first_row; row < end_row; row += kRows) tile(layout, p, row, first);
      }
    };
    const int64_t whole = F::kRows == 1 ? 0 : p.rows / F::kRows * F::kRows;
    multiply_rows.template operator()<F::kRows, kTallPanels>(0, whole);
    multiply_rows.template operator()<1, kLonePanels>(whole, p.rows);
  }
}

template <class F>
void multiply(const BlockLayout& layout, const BlockProduct& p) {
  constexpr int kUsualBlock = F::kVnni || HWY_TARGET == HWY_AVX2 ? 32 : 0;
  (layout.block == kUsualBlock ? multiply_blocks<F, kUsualBlock> : multiply_blocks<F, 0>)(layout,
                                                                                          p);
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

template <class F>
BlockFunctions functions_in_form() {
  const double speed =
      F::kVnni ? 4. / F::kDigits : 8. / F::kBits / multiply_add_cost(Scaling::Int16);
  return {.integer_bytes = F::kBytes,
          .speed = F::kSuitsManyRows ? std::optional(speed) : std::nullopt,
          .round_row = round_row<F>,
          .multiply = multiply<F>,
          .expand = expand<F::kBits>,
          .quantize = quantize<F::kBits>};
}

template <int kBits, int kDigits>
BlockFunctions functions_for() {
  return has_vnni() ? functions_in_form<Form<kMayHaveVnni, kBits, kDigits>>()
                    : functions_in_form<Form<false, kBits, kDigits>>();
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
