// The .ingot file: a module and its weights.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/file.h"
#include "graph/module.h"

namespace ingot {

struct SaveOptions {
  // If not empty, large weights go to this file, which other models may share.
  std::string side_file;
  // Waits for the disk, so that a power cut cannot leave a damaged file in place of a good one.
  bool durable = true;
};

void save_module(const Module& module, const std::string& path, const SaveOptions& options = {});

// The checksums that opening a file leaves for later, because they read all the large weights.
class WeightCheck {
 public:
  WeightCheck() = default;
  explicit WeightCheck(std::string file) : file_(std::move(file)) {}

  void add(SharedBytes data, uint64_t checksum) { parts_.push_back({std::move(data), checksum}); }
  // Throws InvalidFile if a weight is damaged.
  void run() const;
  // The same in pieces, for threads to share.
  int64_t bytes() const;
  int64_t parts() const { return std::ssize(parts_); }
  void run(int64_t part) const;

 private:
  struct Part {
    SharedBytes data;
    uint64_t checksum;
  };
  std::string file_;
  std::vector<Part> parts_;
};

struct StoredModule {
  Module module;
  WeightCheck weights;
};

bool has_ingot_magic(std::span<const std::byte> bytes);

// Verifies the header and the graph. The weights stay in `file`, unless that is not aligned to
// kAlignment. `path` is where it came from, or empty.
StoredModule read_module(SharedBytes file, const std::string& path);

}  // namespace ingot
