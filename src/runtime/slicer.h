#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/dim_program.h"
#include "runtime/executable.h"
#include "runtime/frame.h"

namespace ingot {

// Keeps the workspace within a limit by running a batch of independent items in slices. The batch
// is the first axis of every output, and of each input that has it.
class Slicer {
 public:
  // The executable outlives this, and its budget names a batch.
  explicit Slicer(const Executable& executable);

  int64_t limit() const { return limit_; }
  int64_t least_slice() const { return least_slice_; }
  // The most items that fit the limit, or else the least slice. It is the whole batch if that fits.
  int64_t slice_size(std::span<const int64_t> symbols);

  void run(Frame& frame, std::span<const InputRef> inputs, std::span<const int64_t> symbols,
           RunMemory& memory, std::vector<StepProfile>* profile);

 private:
  class SliceMemory;
  struct Input {
    size_t index;
    int64_t element_bytes;
    Ints dims;
  };

  int64_t workspace_for(int64_t items);

  const Schedule* schedule_;
  size_t batch_;
  int64_t limit_;
  int64_t least_slice_;

  DimProgram program_;
  std::vector<DimProgram::Slot> size_slots_;  // for each lifetime
  Ints symbols_;
  Ints bytes_;
  Ints offsets_;
  Ints latest_symbols_;
  int64_t latest_size_ = 0;

  std::vector<Input> batched_inputs_;
  std::vector<InputRef> refs_;
  std::vector<std::byte*> outputs_;
  Ints output_dims_;
};

}  // namespace ingot
