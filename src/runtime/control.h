// Carries out If and Loop.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/aligned_buffer.h"
#include "runtime/frame.h"

namespace ingot {

// Memory whose size depends on data. It grows by halves, so that a growing value is seldom moved.
std::byte* grow(AlignedBuffer& buffer, int64_t bytes, int64_t keep = 0);

inline constexpr int64_t kUnseenSize = -1;  // of what a loop that never ran would have scanned

// For a host that must notice signals: each Loop calls this on the thread of its run, between
// iterations, and an exception from it ends that run.
void set_interruption_check(void (*check)());

class Subgraphs final : private RunMemory {
 public:
  Subgraphs(const Step& step, std::span<int64_t> symbol_values);

  // Writes to `placed`, unless that is empty. Otherwise the results last until the next call.
  std::span<const InputRef> run(std::span<const TensorRef> inputs,
                                std::span<const TensorRef> placed,
                                std::vector<StepProfile>* profile);

  int64_t growable_bytes() const;

 private:
  struct Held {
    AlignedBuffer memory;
    Ints dims;
    int64_t bytes = 0;
  };

  std::byte* workspace(int64_t bytes) override;
  std::byte* output(size_t index, std::span<const int64_t> dims, int64_t bytes) override;

  void run_loop(int64_t carried, std::span<const TensorRef> inputs,
                std::vector<StepProfile>* profile);
  static void append(const Held& item, int64_t iteration, Held& stack);

  const Step& step_;
  std::vector<std::unique_ptr<Frame>> frames_;
  AlignedBuffer workspace_;
  std::vector<InputRef> arguments_;
  std::span<const TensorRef> placed_;
  std::vector<Held> outputs_;  // of the subgraph's latest run
  std::vector<Held> kept_;     // a loop's carried and joined values
  std::vector<InputRef> results_;
};

}  // namespace ingot
