#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "graph/module.h"

namespace ingot {

// 32 hexadecimal digits.
std::string digest_of(std::span<const std::byte> bytes);

// A folder of compiled models, from which those used least lately go first. Files appear whole and
// are never changed, so processes need no lock. Trouble with the folder only costs time.
class Cache {
 public:
  // From INGOT_CACHE_DIR and INGOT_CACHE_SIZE. None if the size is 0 or there is no home.
  static std::optional<Cache> from_environment();

  // Where it can, the module's weights are mapped from the cache, so processes share them.
  Module find_or_make(std::string_view key, const std::function<Module()>& make) const;

 private:
  Cache(std::string folder, int64_t limit) : folder_(std::move(folder)), limit_(limit) {}

  void trim() const;

  std::string folder_;
  int64_t limit_;
};

}  // namespace ingot
