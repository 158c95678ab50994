#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "plan/schedule.h"
#include "runtime/profile.h"

namespace ingot {

class Queue;

// Dense, row-major, and of the dtype and rank that the schedule states.
struct InputRef {
  const std::byte* data = nullptr;
  std::span<const int64_t> dims;
  Device device = Device::Cpu;
};

// The memory that a run does not own. Each method is called once a run for each thing, as soon as
// its size is known, and may throw.
class RunMemory {
 public:
  virtual ~RunMemory() = default;
  // Aligned to kAlignment.
  virtual std::byte* workspace(int64_t bytes) = 0;
  // Dense, aligned to the element size, and overlapping nothing else.
  virtual std::byte* output(size_t index, std::span<const int64_t> dims, int64_t bytes) = 0;
};

// The mutable state of one schedule's runs: sizes, addresses and prepared kernels. One run at a
// time. A run allocates only when memory whose size depends on data has to grow.
class Frame {
 public:
  // The schedule outlives the frame. `symbols` counts those of the whole model. A schedule for a
  // GPU needs a queue, takes all its memory there, and may leave work under way.
  Frame(const Schedule& schedule, size_t symbols, Queue* queue = nullptr);
  // For a subgraph, which shares the symbols of the graphs around it.
  Frame(const Schedule& schedule, std::span<int64_t> symbol_values);
  ~Frame();

  // With a profile, each step that runs appends an entry.
  void run(std::span<const InputRef> inputs, RunMemory& memory,
           std::vector<StepProfile>* profile = nullptr);

  // The memory held for subgraphs and for sizes that depend on data.
  int64_t growable_bytes() const;

 private:
  class State;
  Ints own_symbols_;
  std::unique_ptr<State> state_;
};

}  // namespace ingot
