// The protocol's names for dtypes.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "core/dtype.h"

namespace ingot::serve {

// In the order of DType.
inline constexpr auto kDatatypes =
    std::to_array<std::string_view>({"FP32", "FP64", "INT8", "INT16", "INT32", "INT64", "UINT8",
                                     "UINT16", "UINT32", "UINT64", "BOOL", "FP16", "BF16"});
static_assert(kDatatypes.size() == static_cast<size_t>(DType::BF16) + 1);

inline std::string_view datatype_name(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  if (index >= kDatatypes.size()) throw Unsupported("the protocol has no datatype for {}", dtype);
  return kDatatypes[index];
}

inline DType datatype_named(std::string_view name) {
  const auto* found = std::ranges::find(kDatatypes, name);
  if (found == kDatatypes.end()) throw InvalidArgument("no model takes the datatype {:?}", name);
  return static_cast<DType>(found - kDatatypes.begin());
}

}  // namespace ingot::serve
