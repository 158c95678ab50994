#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compiler/optimize.h"
#include "onnx/import.h"

namespace ingot {

struct CompileOptions {
  ImportOptions import;
  bool optimize = true;
  Precision precision = Precision::F32;
  Device device = Device::Cpu;
  int64_t weight_bits = 0;     // to quantise to, if not 0
  int64_t max_workspace = -1;  // in bytes; negative for no limit
  std::set<std::string> disabled_rewrites;
  PassObserver observe;  // not called for what the cache holds

  // Applies an option as the command line spells it, such as ("dim", "batch=1..32").
  void set(std::string_view key, std::string_view value);
};

// All that the options say but the plug-ins, as bytes: equal options, and only those, give equal
// text.
std::string fingerprint(const CompileOptions& options);

// Splits NAME=VALUE at the last '='. `form` shows what was expected.
std::pair<std::string, std::string_view> split_assignment(std::string_view text,
                                                          std::string_view form);
// Such as "1,3,224,224", or nothing for a scalar.
Ints parse_dims(std::string_view text);
// Such as "4096", "64MiB" or "1GB".
int64_t parse_bytes(std::string_view text);

}  // namespace ingot
