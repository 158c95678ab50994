#pragma once

#include <string>

#include "core/file.h"

namespace ingot {

// A model's bytes, in either format, and the file that they came from if there is one.
struct Source {
  std::string path;
  SharedBytes data;

  static Source of_file(const std::string& path) { return {path, map_file(path)}; }
};

}  // namespace ingot
