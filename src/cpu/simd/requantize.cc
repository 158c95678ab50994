#include "cpu/simd/requantize.h"

#include <algorithm>

#include "cpu/backend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/requantize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/dot-inl.h"
#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

using Bytes = hn::Repartition<uint8_t, Floats>;
using ByteVector = hn::Vec<Bytes>;

// Four vectors of floats make one of bytes. Those stay in the order that packing leaves them in:
// each 128-bit block has that block of all four.
using Four = std::array<Vector, 4>;
constexpr int64_t kBytes = 4 * kLanes;

HWY_INLINE ByteVector transposed(ByteVector bytes, int rows) {
  const Words d;
  const int columns = kLanes / rows;
  HWY_ALIGN int32_t order[kLanes];
  unrolled<kLanes>([&](int i) { order[i] = (i % rows * columns) + (i / rows); });
  return hn::BitCast(Bytes(),
                     hn::TableLookupLanes(hn::BitCast(d, bytes), hn::SetTableIndices(d, order)));
}

HWY_INLINE ByteVector load_bytes(const uint8_t* from, int64_t count) {
  const Bytes d;
  return transposed(count == kBytes ? hn::LoadU(d, from) : hn::LoadN(d, from, count), 4);
}
HWY_INLINE void store_bytes(ByteVector bytes, uint8_t* to, int64_t count) {
  store_first(transposed(bytes, kLanes / 4), to, count);
}

HWY_INLINE Four as_reals(ByteVector bytes) {
  const auto widened = [](auto v, int half) INLINED {
    const hn::DFromV<decltype(v)> d;
    const hn::RepartitionToWide<decltype(d)> wide;
    return half == 0 ? hn::ZipLower(wide, v, hn::Zero(d)) : hn::ZipUpper(wide, v, hn::Zero(d));
  };
  Four reals;
  unrolled<4>([&](int i) INLINED {
    reals[i] = hn::ConvertTo(Floats(), hn::BitCast(Words(), widened(widened(bytes, i / 2), i % 2)));
  });
  return reals;
}

// No usual zero point brings a number of this size into the range of a byte.
constexpr float kBeyondBytes = 512;

// uint8(round(x) + zero)
class Rounder {
 public:
  explicit HWY_INLINE Rounder(float zero) : zero_(zero), is_usual_(is_usual_zero(zero)) {}

  bool is_usual() const { return is_usual_; }

  HWY_INLINE ByteVector operator()(Four x) const {
    if (HWY_UNLIKELY(!is_usual_)) {
      unrolled<4>([&](int i) INLINED { x[i] = hn::Trunc(hn::Round(x[i]) + splat(zero_)); });
    }
    const auto whole = [&](int i)
                           INLINED { return nearest_words(at_most(x[i], splat(kBeyondBytes))); };
    const auto half = [&](int i) INLINED {
      return hn::SaturatedAdd(hn::ReorderDemote2To(Shorts(), whole(i), whole(i + 1)), shift_);
    };
    return hn::ReorderDemote2To(Bytes(), half(0), half(2));
  }

 private:
  // NaN and all that is too low for a word give a low one.
  static HWY_INLINE WordVector nearest_words(Vector x) {
#if HWY_TARGET <= HWY_AVX3
    return WordVector{_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
    return WordVector{_mm256_cvtps_epi32(x.raw)};
#else
    return hn::NearestInt(hn::IfThenElse(hn::IsNaN(x), splat(-kBeyondBytes), x));
#endif
  }

  float zero_;
  bool is_usual_;
  ShortVector shift_ = hn::Set(Shorts(), static_cast<int16_t>(is_usual_ ? zero_ : 0));
};

// x / divisor, for a Rounder. A product with the reciprocal, corrected by its remainder, is the
// very same number (Markstein) unless it leaves the range of floats.
class Divider {
 public:
  HWY_INLINE Divider(float divisor, const Rounder& rounder)
      : is_usual_(HWY_NATIVE_FMA && rounder.is_usual() && divisor > 0x1p-60F && divisor < 0x1p60F),
        divisor_(splat(divisor)),
        reciprocal_(splat(1 / divisor)),
        most_(splat(kBeyondBytes * divisor)) {}

  template <size_t kCount>
  HWY_INLINE void operator()(std::array<Vector, kCount>& x) const {
    if (HWY_UNLIKELY(!is_usual_)) {
      return unrolled<kCount>([&](int i) INLINED { x[i] = x[i] / divisor_; });
    }
    // What is far too low may become NaN, which rounds to the same byte.
    unrolled<kCount>([&](int i) INLINED {
      const Vector dividend = at_most(x[i], most_);
      const Vector rough = dividend * reciprocal_;
      x[i] = hn::MulAdd(hn::NegMulAdd(rough, divisor_, dividend), reciprocal_, rough);
    });
  }

 private:
  bool is_usual_;
  Vector divisor_;
  Vector reciprocal_;
  Vector most_;
};

// Of the entries from `table` on, those that the low bits of the indices choose.
template <int kEntries>
HWY_INLINE ByteVector chosen(const uint8_t* table, ByteVector indices) {
  const Bytes d;
  if constexpr (kEntries == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(d, table), hn::And(indices, hn::Set(d, 15)));
  } else {
    return hn::IfThenElse(hn::TestBit(indices, hn::Set(d, kEntries / 2)),
                          chosen<kEntries / 2>(table + (kEntries / 2), indices),
                          chosen<kEntries / 2>(table, indices));
  }
}

template <bool kVbmi>
HWY_INLINE ByteVector looked_up(const uint8_t* table, ByteVector indices) {
  const Bytes d;
#if HWY_TARGET == HWY_AVX3
  if constexpr (kVbmi) {
    const auto in_half = [&](const uint8_t* half) INLINED {
      ByteVector v = hn::LoadU(d, half);
      asm("vpermt2b %2, %1, %0" : "+v"(v.raw) : "v"(indices.raw), "v"(hn::LoadU(d, half + 64).raw));
      return v;
    };
    return hn::IfThenElse(hn::TestBit(indices, hn::Set(d, 128)), in_half(table + 128),
                          in_half(table));
  }
#endif
  if constexpr (kLanes > 4) return chosen<kTableSize>(table, indices);
  HWY_ALIGN uint8_t lanes[kBytes];
  hn::Store(indices, d, lanes);
  for (uint8_t& lane : lanes) lane = table[lane];
  return hn::Load(d, lanes);
}

template <bool kVbmi>
void requantize(const Requantization& r, const Block* inputs, const Block* args,
                const Block& result, int64_t rows, int64_t columns) {
  const auto number = [&](const Requantization::Number& input, float otherwise = 0) {
    return input ? *inputs[*input].row<float>(0) : otherwise;
  };
  // Copies, since stores of bytes may alias anything.
  const Block from = args[0];
  const Block other = args[r.other ? 1 : 0];
  const Block to = result;
  const bool takes_floats = r.takes_floats;
  const bool divides = r.divisor.has_value();
  const uint8_t* table = r.table ? r.table->data() : nullptr;
  const bool adds = r.other.has_value();
  const bool gives_floats = r.gives_floats;
  const Vector gain = splat(number(r.gain));
  const Vector shift = splat(number(r.shift));
  const Vector other_gain = splat(number(r.other_gain));
  const Vector real_zero = splat(number(r.real_zero));
  const Vector real_scale = splat(number(r.real_scale, 1));
  const Rounder round(number(r.zero));
  const Divider divide(number(r.divisor, 1), round);
  const Rounder round_sum(number(r.sum_zero));

  if (takes_floats && table == nullptr && !adds && gives_floats && round.is_usual() &&
      number(r.zero) == number(r.real_zero)) {
    // No byte need be made.
    const Vector low = splat(0) - real_zero;
    const Vector high = splat(255) - real_zero;
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector(columns, [&](int64_t i, int64_t lanes) INLINED {
        std::array x{load(from.row<float>(row) + i, lanes)};
        if (divides) divide(x);
        store(in_steps(x[0], low, high, real_scale), to.row<float>(row) + i, lanes);
      });
    }
    return;
  }

  const auto convert = [&](int64_t row, int64_t column, int64_t count) INLINED {
    const auto lanes = [&](int i) { return std::max<int64_t>(count - (i * kLanes), 0); };
    Four x;
    ByteVector q;
    if (takes_floats) {
      const float* reals = from.row<float>(row) + column;
      unrolled<4>([&](int i) INLINED { x[i] = load(reals + (i * kLanes), lanes(i)); });
      if (divides) divide(x);
      q = round(x);
    } else {
      q = load_bytes(from.row<uint8_t>(row) + column, count);
    }
    if (table != nullptr) q = looked_up<kVbmi>(table, q);
    if (adds) {
      const Four own = as_reals(q);
      const Four theirs = as_reals(load_bytes(other.row<uint8_t>(row) + column, count));
      unrolled<4>([&](int i) INLINED {
        x[i] = hn::MulAdd(theirs[i], other_gain, hn::MulAdd(own[i], gain, shift));
      });
      q = round_sum(x);
    }
    if (!gives_floats) return store_bytes(q, to.row<uint8_t>(row) + column, count);
    x = as_reals(q);
    float* reals = to.row<float>(row) + column;
    unrolled<4>([&](int i) INLINED {
      store((x[i] - real_zero) * real_scale, reals + (i * kLanes), lanes(i));
    });
  };
  for (int64_t row = 0; row < rows; ++row) {
    int64_t i = 0;
    for (; i + kBytes <= columns; i += kBytes) convert(row, i, kBytes);
    if (i != columns) convert(row, i, columns - i);
  }
}

RequantizeFunction pick_requantize() {
  if (has_vbmi()) return requantize<HWY_TARGET == HWY_AVX3>;
  return requantize<false>;
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_requantize);
RequantizeFunction requantize_function() { return HWY_DYNAMIC_DISPATCH(pick_requantize)(); }

}  // namespace ingot::cpu
#endif
