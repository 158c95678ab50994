#pragma once

#include <atomic>
#include <mutex>

#include "format/file.h"
#include "graph/module.h"
#include "plan/schedule.h"

namespace ingot {

// A module, scheduled for this machine. Immutable, and shared by all the contexts that run it.
class Executable {
 public:
  // Throws InvalidModel if the module's ports do not fit its graph.
  Executable(StoredModule stored, int threads);

  const Module& module() const { return module_; }
  const Schedule& schedule() const { return schedule_; }
  // Null unless that output is a state that grows in place.
  const Growth* growth_of(size_t output) const;

  // Reads all the weights the first time that it succeeds, and is free from then on.
  void check_weights() const;

 private:
  Module module_;
  std::vector<Growth> growths_;  // by ascending output
  Schedule schedule_;
  WeightCheck weights_;
  mutable std::mutex checking_;
  mutable std::atomic<bool> is_checked_ = false;
};

// The index of the port with that name, or the number of ports.
size_t port_index(std::span<const Port> ports, std::string_view name);

}  // namespace ingot
