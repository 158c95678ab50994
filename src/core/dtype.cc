#include "core/dtype.h"

#include <array>
#include <utility>

namespace ingot {
namespace {

enum class Family : uint8_t { Float, Integer, Bool };

struct Traits {
  std::string_view name;
  int64_t size;
  Family family;
};

constexpr auto kTraits = std::to_array<Traits>({
    {"float32", 4, Family::Float},
    {"float64", 8, Family::Float},
    {"int8", 1, Family::Integer},
    {"int16", 2, Family::Integer},
    {"int32", 4, Family::Integer},
    {"int64", 8, Family::Integer},
    {"uint8", 1, Family::Integer},
    {"uint16", 2, Family::Integer},
    {"uint32", 4, Family::Integer},
    {"uint64", 8, Family::Integer},
    {"bool", 1, Family::Bool},
    {"float16", 2, Family::Float},
    {"bfloat16", 2, Family::Float},
    {"float8_e4m3fn", 1, Family::Float},
    {"float8_e4m3fnuz", 1, Family::Float},
    {"float8_e5m2", 1, Family::Float},
    {"float8_e5m2fnuz", 1, Family::Float},
    {"float8_e8m0fnu", 1, Family::Float},
    {"float4_e2m1fn", 1, Family::Float},
    {"int4", 1, Family::Integer},
    {"uint4", 1, Family::Integer},
    {"int2", 1, Family::Integer},
    {"uint2", 1, Family::Integer},
});
static_assert(kTraits.size() == static_cast<size_t>(last_value(DType{})) + 1);

const Traits& traits(DType dtype) { return kTraits[std::to_underlying(dtype)]; }

}  // namespace

int64_t size_of(DType dtype) { return traits(dtype).size; }
bool is_float(DType dtype) { return traits(dtype).family == Family::Float; }
bool is_integer(DType dtype) { return traits(dtype).family == Family::Integer; }
std::string_view format_as(DType dtype) { return traits(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace ingot
