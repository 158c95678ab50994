#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "core/file.h"

namespace ingot::format {

// A store of weights that models share. It only grows, and holds each weight once, so the offsets
// in models saved earlier stay right. Writers take turns.
class SideFile {
 public:
  // Creates the file if there is none.
  explicit SideFile(const std::string& path);

  // Returns the offset of the data.
  int64_t add(std::span<const std::byte> data, uint64_t checksum);
  void sync() { file_.sync(); }

 private:
  File file_;
  SharedBytes before_;
  std::multimap<uint64_t, std::span<const std::byte>> by_checksum_;
  int64_t end_ = 0;
};

}  // namespace ingot::format
