// What a kernel sees during a run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "core/dtype.h"

namespace ingot {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

struct TensorRef {
  std::byte* data = nullptr;
  DType dtype = DType::F32;
  std::span<const int64_t> dims;
  std::span<const int64_t> strides;  // in elements; 0 along every axis of size 1

  int64_t rank() const { return std::ssize(dims); }
  // A negative axis counts from the end.
  int64_t dim(int64_t axis) const { return dims[axis < 0 ? axis + rank() : axis]; }
  int64_t stride(int64_t axis) const { return strides[axis < 0 ? axis + rank() : axis]; }
  // The product of the dims from `first` up to `last`.
  int64_t size(int64_t first, int64_t last) const {
    int64_t product = 1;
    for (int64_t axis = first; axis < last; ++axis) product *= dims[axis];
    return product;
  }
  int64_t size() const { return size(0, rank()); }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

struct Call {
  std::span<const TensorRef> in;
  std::span<const TensorRef> out;
  std::span<const int64_t> values;  // of the dims that the lowering asked for
  int threads = 1;
};

struct Task {
  int64_t index = 0;
  std::byte* scratch = nullptr;   // this thread's own, aligned, with undefined contents
  bool output_is_cached = false;  // as this thread has just used its memory
  uint64_t run = 0;               // counts the runs of this step in its context, from 1
};

// A kernel is any copyable type with these two methods, neither of which allocates. Each context
// has its own copy. A step whose outputs are all empty is skipped.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Called when sizes change, before the data pointers are valid. Returns the number of tasks.
  virtual int64_t prepare(const Call& call) = 0;
  // Tasks run in any order, on any thread. Results must not depend on how the work was split.
  // Neighbouring tasks tend to share a thread. May throw RunError.
  virtual void run(const Call& call, Task task) const = 0;

  // Only if its launch is Rowwise: computes those rows, in the place of its tasks.
  virtual void run_rows(const Call& call, Range rows, Task task) const = 0;

  virtual std::unique_ptr<Kernel> clone() const = 0;
};

template <class Body>
class KernelOf final : public Kernel {
 public:
  explicit KernelOf(Body body) : body_(std::move(body)) {}

  int64_t prepare(const Call& call) override { return body_.prepare(call); }
  void run(const Call& call, Task task) const override { body_.run(call, task); }
  void run_rows(const Call& call, Range rows, Task task) const override {
    if constexpr (requires { &Body::run_rows; }) body_.run_rows(call, rows, task);
  }
  std::unique_ptr<Kernel> clone() const override { return std::make_unique<KernelOf>(body_); }

 private:
  Body body_;
};

}  // namespace ingot
