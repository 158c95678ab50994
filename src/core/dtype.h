#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <type_traits>

#include "core/error.h"

namespace ingot {

// Files store these numbers: add at the end. Types narrower than a byte take a byte an element.
enum class DType : uint8_t {
  F32,
  F64,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  Bool,
  // Storage types, which can only be moved and cast.
  F16,
  BF16,
  F8E4M3FN,
  F8E4M3FNUZ,
  F8E5M2,
  F8E5M2FNUZ,
  F8E8M0,
  F4E2M1,
  I4,
  U4,
  I2,
  U2,
};
constexpr DType last_value(DType /*tag*/) { return DType::U2; }

int64_t size_of(DType dtype);
bool is_float(DType dtype);
bool is_integer(DType dtype);
constexpr bool is_storage_only(DType dtype) { return dtype >= DType::F16; }

// The names that numpy and ml_dtypes use, such as "float32".
std::string_view format_as(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::F32 : DType::F64;
  } else {
    constexpr DType kByte = std::is_signed_v<T> ? DType::I8 : DType::U8;
    return static_cast<DType>(static_cast<int>(kByte) + __builtin_ctz(sizeof(T)));
  }
}

// Defined for every value: a float becomes an integer by truncating and saturating, with NaN as 0.
template <class To, class From>
constexpr To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value > static_cast<From>(Limits::min())) return static_cast<To>(value);
    return value < 0 ? Limits::min() : 0;
  } else {
    return static_cast<To>(value);
  }
}

// Calls `body.operator()<T>()` with the C++ type of `dtype`, which must not be a storage type.
template <class Body>
decltype(auto) visit_dtype(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::F32: return body.template operator()<float>();
    case DType::F64: return body.template operator()<double>();
    case DType::I8: return body.template operator()<int8_t>();
    case DType::I16: return body.template operator()<int16_t>();
    case DType::I32: return body.template operator()<int32_t>();
    case DType::I64: return body.template operator()<int64_t>();
    case DType::U8: return body.template operator()<uint8_t>();
    case DType::U16: return body.template operator()<uint16_t>();
    case DType::U32: return body.template operator()<uint32_t>();
    case DType::U64: return body.template operator()<uint64_t>();
    case DType::Bool: return body.template operator()<bool>();
    default: throw Unsupported("cannot compute in {}", dtype);
  }
}

// Calls `body.operator()<T>()` with an unsigned type as wide as `dtype`, for code that only moves.
template <class Body>
decltype(auto) visit_width(DType dtype, const Body& body) {
  switch (size_of(dtype)) {
    case 1: return body.template operator()<uint8_t>();
    case 2: return body.template operator()<uint16_t>();
    case 4: return body.template operator()<uint32_t>();
    default: return body.template operator()<uint64_t>();
  }
}

}  // namespace ingot
