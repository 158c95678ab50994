// Sizes, times, types and names as text.
#pragma once

#include <string>

#include "runtime/memory.h"

namespace ingot {

// Such as "1.5 MiB".
std::string readable_bytes(int64_t bytes);
std::string readable_bytes(const ByteSize& size);
// Such as "1.25 ms".
std::string readable_time(double seconds);
// Such as "float32[batch=1..32,10]".
std::string readable_type(const TensorDesc& desc);

// In quotes, with what is not UTF-8 replaced.
std::string json_string(std::string_view text);

}  // namespace ingot
