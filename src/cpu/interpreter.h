// Runs an elementwise program over blocks, one instruction at a time, with its intermediate
// results in the first-level cache.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cpu/block.h"
#include "cpu/simd/requantize.h"

namespace ingot::cpu {

class Interpreter {
 public:
  static constexpr int64_t kRegisterElements = 1024;

  Interpreter() = default;
  Interpreter(const Program& program, std::span<const Input> inputs);

  int64_t scratch_bytes() const { return register_bytes_ * registers_; }
  // A rough cost of one element, for dividing work.
  double cycles() const { return cycles_; }

  // The blocks have any size and strides. The result may be the very same block as an input.
  void run(const Block* inputs, const Block& result, int64_t rows, int64_t columns,
           std::byte* scratch) const;

 private:
  static constexpr size_t kMostArguments = 4;

  // Operands number the inputs, then the steps.
  struct Step {
    BlockFunction function = nullptr;
    bool takes_blocks = false;  // and not just one dense row
    int arity = 1;
    std::array<int64_t, kMostArguments> args{};
    int64_t target = 0;                                    // a register
    std::shared_ptr<const Requantization> requantization;  // in place of the function
    int64_t least_row = 0;  // shorter ones are joined first, as they would waste much of a vector
  };
  struct Element {
    int64_t size = 0;
    BlockFunction copy = nullptr;
  };

  int64_t add_step(Fn fn, DType result, std::span<const int64_t> args, std::vector<DType>& dtypes);
  // One step for several instructions from the next on. False if no function does that.
  bool add_chain(const Program& program, Ints& operands, std::vector<DType>& dtypes);
  // The same for what quantised networks do.
  bool add_requantization(const Program& program, std::span<const Input> inputs, Ints& operands,
                          std::vector<DType>& dtypes);
  void assign_registers();
  void run_piece(Block* operands, const Block& result, int64_t rows, int64_t columns,
                 std::byte* scratch) const;

  RequantizeFunction requantize_ = nullptr;
  int64_t inputs_ = 0;
  std::vector<Step> steps_;
  std::vector<Element> elements_;  // by operand
  int64_t registers_ = 0;
  int64_t register_bytes_ = 0;
  double cycles_ = 0;
};

}  // namespace ingot::cpu
