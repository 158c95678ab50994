#pragma once

#include <cstdint>
#include <string_view>

namespace ingot {

// Where memory lies, or a step runs. Files store these numbers: add at the end.
enum class Device : uint8_t { Cpu, Cuda };
constexpr Device last_value(Device /*tag*/) { return Device::Cuda; }

constexpr std::string_view format_as(Device device) {
  return device == Device::Cuda ? "cuda" : "cpu";
}

}  // namespace ingot
