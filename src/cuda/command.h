// A step on the GPU, as data.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/calls.h"
#include "plan/schedule.h"

namespace ingot::cuda {

// The body of a kernel. Its parameters are those of its launch: the inputs x0..., the outputs y0...
// and the values s0..., and then where to report a Fault and the step to blame.
struct Generated {
  std::string body;
  size_t items = 0;  // which of the values counts them
  int threads = 0;   // of a block
  bool has_block_per_item = false;
};

struct Fault {
  const Step* step = nullptr;
  int64_t index = 0;
  int64_t extent = 0;
};

// None if the library cannot be told of these operands.
using Describe = std::function<std::optional<LibraryCall>(const Call&)>;

// A call of a library, a kernel of ours, or the one and then the other.
struct Way {
  Describe describe;
  std::optional<Generated> kernel;
};

// A library's workspace is the last input of its step, and has room to be aligned.
inline constexpr int64_t kLibraryAlignment = 256;

class Command final : public Kernel {
 public:
  enum class Kind : uint8_t {
    Compute,
    Copy,      // on the device, between any strides and between float32 and float16
    Product,   // takes float16 where the precision is fast
    Transfer,  // of a whole buffer, to or from the host
  };

  explicit Command(Kind its_kind, std::vector<Way> its_ways = {})
      : kind(its_kind), ways(std::move(its_ways)) {}

  Kind kind;
  // Best first: which of them a library takes shows only on a GPU. The last needs no library.
  std::vector<Way> ways;

 private:
  // A frame only has to see that there is work. The queue does it.
  int64_t prepare(const Call& /*call*/) override { return 1; }
  void run(const Call& /*call*/, Task /*task*/) const override {}
  void run_rows(const Call& /*call*/, Range /*rows*/, Task /*task*/) const override {}
  std::unique_ptr<Kernel> clone() const override { return std::make_unique<Command>(kind); }
};

// Null for a step of the CPU's.
inline const Command* command_of(const Step& step) {
  return dynamic_cast<const Command*>(step.kernel.get());
}

}  // namespace ingot::cuda
