// Carries out the epilogue of a kernel whose result is a matrix.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/gemm.h"
#include "cpu/interpreter.h"
#include "cpu/split.h"
#include "plan/backend.h"

namespace ingot::cpu {

// The first few steps may become a Finish. The rest runs over each block of results while that is
// in cache, or as a launch of its own if an operand does not line up with the matrix.
class Epilogue {
 public:
  // What the kernel computes. That decides which steps it can do itself.
  enum class Sums : uint8_t { Floats, Normalized, Integers };

  // Sets the launch's output to the node's result as [rows, last axis], and adds to its inputs and
  // the start of its scratch. The epilogue's operands are the node's inputs from `first_input` on.
  [[gnu::cold]] Epilogue(const Program& program, int64_t first_input, Lowering& l, Launch& launch,
                         Sums sums = Sums::Floats);

  // Emits the kernel, and whatever must follow it.
  template <class Body>
  void emit(Body kernel, Launch launch, Lowering& l) const {
    launch.scratch = launch.scratch + scratch_bytes();
    l.emit(std::move(kernel), std::move(launch));
    emit_leftover(l);
  }

  // The part of the task's scratch that is the kernel's own.
  template <class T>
  T* own_scratch(const Task& task) const {
    return reinterpret_cast<T*>(task.scratch + scratch_bytes());
  }

  double cycles() const { return has_rest() ? interpreter_.cycles() : 0; }
  bool has_rest() const { return rest_inputs_ != 0; }

  // For the whole matrix.
  Finish finish(const Call& call) const;
  // Completes a block that has had its Finish. It lies in the output, unless it is `staged`.
  void complete(const Call& call, Range rows, Range columns, const Task& task,
                const Block& staged = {}) const;

 private:
  int64_t scratch_bytes() const { return interpreter_.scratch_bytes(); }
  void emit_leftover(Lowering& l) const;

  // Positions among the launch's inputs.
  std::optional<size_t> offset_;
  std::optional<size_t> gain_;
  std::optional<size_t> bias_;
  std::optional<size_t> addend_;
  size_t first_rest_ = 0;

  Finish constants_;
  int64_t rest_inputs_ = 0;  // the result included
  Interpreter interpreter_;
  Program leftover_;
  Operand leftover_sums_;
  Ints leftover_inputs_;  // of the node
};

}  // namespace ingot::cpu
