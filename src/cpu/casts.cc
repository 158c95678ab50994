// Conversions between all dtypes.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "cpu/block.h"

namespace ingot::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A float of at most 16 bits: a sign, an exponent and a mantissa.
struct SmallFloat {
  enum class Specials : uint8_t {
    Ieee,            // the top exponent holds the infinities and NaN
    TopIsNan,        // all ones is NaN
    MinusZeroIsNan,  // and there is one zero
    None,
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  constexpr uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  constexpr uint32_t infinity() const { return sign() - (1U << mantissa_bits); }
  constexpr uint32_t largest() const {
    if (specials == Specials::Ieee) return infinity() - 1;
    return sign() - (specials == Specials::TopIsNan ? 2 : 1);
  }
  constexpr uint32_t nan() const {
    if (specials == Specials::Ieee) return infinity() | (1U << (mantissa_bits - 1));
    return specials == Specials::TopIsNan ? sign() - 1 : sign();
  }

  static double two_to(int power) { return std::bit_cast<double>(int64_t{power + 1023} << 52); }

  double decode(uint32_t code) const {
    const uint32_t size = code & (sign() - 1);
    const bool is_negative = (code & sign()) != 0;
    if (specials == Specials::MinusZeroIsNan && is_negative && size == 0) return kNan;
    const int exponent = std::max<int>(size >> mantissa_bits, 1);
    double value =
        (size - ((exponent - 1) << mantissa_bits)) * two_to(exponent - bias - mantissa_bits);
    if (size > largest()) {
      value = specials == Specials::Ieee && size == infinity() ? kInfinity : kNan;
    }
    return is_negative ? -value : value;
  }

  uint32_t encode(double value, bool saturates) const {
    const uint32_t negative = std::signbit(value) ? sign() : 0;
    if (std::isnan(value)) return specials == Specials::None ? sign() : nan() | negative;
    const double size = std::min(std::abs(value), 0x1p200);
    const int exponent = std::max<int>((std::bit_cast<int64_t>(size) >> 52) - 1023 + bias, 1);
    // A mantissa that rounds up to a power of two carries into the exponent.
    constexpr double kRounder = 0x1p52;
    const double steps = (size * two_to(bias + mantissa_bits - exponent)) + kRounder - kRounder;
    uint32_t code = ((exponent - 1) << mantissa_bits) + static_cast<uint32_t>(steps);
    if (code > largest()) {
      const uint32_t beyond = specials == Specials::Ieee ? infinity() : nan();
      code = saturates || specials == Specials::None ? largest() : beyond;
    }
    return code == 0 && specials == Specials::MinusZeroIsNan ? 0 : code | negative;
  }
};

constexpr SmallFloat format_of(DType dtype) {
  using enum SmallFloat::Specials;
  switch (dtype) {
    case DType::F16: return {5, 10, 15, Ieee};
    case DType::BF16: return {8, 7, 127, Ieee};
    case DType::F8E4M3FN: return {4, 3, 7, TopIsNan};
    case DType::F8E4M3FNUZ: return {4, 3, 8, MinusZeroIsNan};
    case DType::F8E5M2: return {5, 2, 15, Ieee};
    case DType::F8E5M2FNUZ: return {5, 2, 16, MinusZeroIsNan};
    default: return {2, 1, 1, None};
  }
}

// How a dtype's elements are held, read as a number, and made from one.
template <class T>
struct Native {
  using Held = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  static T read(Held held) { return static_cast<T>(held); }
  static Held make(auto value, bool /*saturates*/) { return convert<T>(value); }
};

template <DType kType>
struct Floating {
  using Held = std::conditional_t<kType <= DType::BF16, uint16_t, uint8_t>;
  static constexpr SmallFloat kFormat = format_of(kType);
  static double read(Held held) { return kFormat.decode(held); }
  static Held make(double value, bool saturates) {
    return kFormat.encode(value, saturates && sizeof(Held) == 1);
  }
};

// A bare exponent. Rounds up, as block scales must.
struct PowerOfTwo {
  using Held = uint8_t;
  static double read(Held held) { return held == 255 ? kNan : SmallFloat::two_to(held - 127); }
  static Held make(double value, bool saturates) {
    if (std::isnan(value)) return 255;
    const int64_t code = ((std::bit_cast<int64_t>(std::abs(value)) - 1) >> 52) - 1022 + 127;
    return std::clamp<int64_t>(code, 0, saturates ? 254 : 255);
  }
};

// In the low bits of a byte.
template <int kBits, class Byte>
struct Narrow {
  using Held = uint8_t;
  static Byte read(Held held) { return static_cast<Byte>(held << (8 - kBits)) >> (8 - kBits); }
  static Held make(auto value, bool /*saturates*/) {
    return convert<int64_t>(value) & ((1 << kBits) - 1);
  }
};

template <class Body>
BlockFunction visit_storage(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::F16: return body(Floating<DType::F16>());
    case DType::BF16: return body(Floating<DType::BF16>());
    case DType::F8E4M3FN: return body(Floating<DType::F8E4M3FN>());
    case DType::F8E4M3FNUZ: return body(Floating<DType::F8E4M3FNUZ>());
    case DType::F8E5M2: return body(Floating<DType::F8E5M2>());
    case DType::F8E5M2FNUZ: return body(Floating<DType::F8E5M2FNUZ>());
    case DType::F8E8M0: return body(PowerOfTwo());
    case DType::F4E2M1: return body(Floating<DType::F4E2M1>());
    case DType::I4: return body(Narrow<4, int8_t>());
    case DType::U4: return body(Narrow<4, uint8_t>());
    case DType::I2: return body(Narrow<2, int8_t>());
    default: return body(Narrow<2, uint8_t>());
  }
}

template <class From, class To, bool kSaturates = false>
void cast(const Block* args, const Block& result, int64_t /*rows*/, int64_t count) {
  const auto* from = args[0].row<typename From::Held>(0);
  auto* __restrict to = result.row<typename To::Held>(0);
#pragma GCC unroll 1
  for (int64_t i = 0; i < count; ++i) to[i] = To::make(From::read(from[i]), kSaturates);
}

// Casts to and from storage types start or end in one of these.
template <class Body>
BlockFunction visit_hub(DType dtype, const Body& body) {
  if (dtype == DType::F32) return body(Native<float>());
  if (dtype == DType::F64) return body(Native<double>());
  return dtype == DType::I64 ? body(Native<int64_t>()) : nullptr;
}

}  // namespace

BlockFunction cast_function(Fn fn, DType from, DType to) {
  if (is_storage_only(from)) {
    return visit_storage(from, [&]<class From>(From) {
      return visit_hub(to, []<class To>(To) -> BlockFunction { return cast<From, To>; });
    });
  }
  if (is_storage_only(to)) {
    return visit_storage(to, [&]<class To>(To) {
      return visit_hub(from, [&]<class From>(From) -> BlockFunction {
        return fn == Fn::CastSaturating ? cast<From, To, true> : cast<From, To>;
      });
    });
  }
  return visit_dtype(from, [&]<class From>() {
    return visit_dtype(to,
                       []<class To>() -> BlockFunction { return cast<Native<From>, Native<To>>; });
  });
}

}  // namespace ingot::cpu
