// The memory of a tensor that stays in a context from one run to the next.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/aligned_buffer.h"
#include "runtime/arguments.h"

namespace ingot {

// A run either grows the state in place (see plan/growth.h), or reads it from one buffer and writes
// another. Either way it has its old value until `commit`.
class State {
 public:
  // `reserved` bytes are allocated at once, where the ranges give a bound.
  State(std::string_view name, DType dtype, int64_t reserved)
      : name_(name), dtype_(dtype), reserved_(reserved) {}

  std::string_view name() const { return name_; }
  bool is_set() const { return is_set_; }
  // The data is dense only after `make_dense`.
  TensorView view() const { return {name_, dtype_, dims_, current_.data()}; }
  void make_dense();

  // The data may be this state's own.
  void set(const TensorView& tensor);
  void reset() { is_set_ = false; }
  // In the smallest shape that fits the arguments. The state stays unset.
  void fill_with_zeros(const Arguments& arguments);

  // For a run that grows it: the state at the start of a buffer with that much room along the axis.
  std::byte* make_room(int64_t axis, int64_t room);
  void commit_growth(int64_t length);

  // For any other run.
  std::byte* next(int64_t bytes);
  void commit_next(std::span<const int64_t> dims);

 private:
  static constexpr int64_t kDense = -1;

  std::string_view name_;
  DType dtype_;
  int64_t reserved_;
  bool is_set_ = false;
  Ints dims_;
  int64_t axis_ = kDense;  // along which there is room to spare
  int64_t room_ = 0;
  AlignedBuffer current_;
  AlignedBuffer next_;
};

}  // namespace ingot
