#include "inspect/text.h"

#include <fmt/ranges.h>

#include <array>
#include <nlohmann/json.hpp>

#include "runtime/arguments.h"

namespace ingot {

std::string readable_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double count = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; count >= 1024 && unit + 1 < kUnits.size(); ++unit) count /= 1024;
  return fmt::format("{:.1f} {}", count, kUnits[unit]);
}

std::string readable_bytes(const ByteSize& size) {
  return size.nbytes ? readable_bytes(*size.nbytes) : "no bound";
}

std::string readable_time(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.1f} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} s", seconds);
}

std::string readable_type(const TensorDesc& desc) {
  std::vector<std::string> dims;
  for (const auto& [name, range] : desc.shape.value_or(std::vector<DimDesc>{{"..."}})) {
    if (name.empty()) {
      dims.push_back(std::to_string(range.lo));
    } else {
      dims.push_back(range == Interval() ? name : fmt::format("{}={}", name, range));
    }
  }
  return fmt::format("{}[{}]", desc.port.dtype, fmt::join(dims, ","));
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace ingot
